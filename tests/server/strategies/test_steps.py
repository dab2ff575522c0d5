"""Each strategy's step, on a few clients and three weights, against numbers worked by hand."""

import numpy as np
import pytest

from fedskew_common.base.errors import InputError, JobError
from fedskew_common.models.state import State
from fedskew_common.models.weights import Tensor
from fedskew_common.queries.training import LocalTraining
from fedskew_server.jobs.train.divergence import Divergence
from fedskew_server.strategies import find_strategy
from fedskew_server.strategies.base import Setting, Update

LAYOUT = [Tensor(name="w", shape=(3,), dtype="float32")]


def weights(values):
    return {"w": np.array(values, np.float32)}


def strategy_of(name, layout=LAYOUT, clients="ab", **params):
    kind = find_strategy(name)
    return kind(
        kind.parse(params),
        Setting(layout, dict.fromkeys(clients, 1), LocalTraining(momentum=0.5), list(clients)),
    )


def step(strategy, state, number, *models):
    updates = (
        Update(c, rows, 1, {"model": weights(w)})
        for c, (rows, w) in zip("abcde", models, strict=False)
    )
    return strategy.step(state, number, updates)


def model(state):
    return pytest.approx(state.arrays["model"]["w"].tolist(), abs=1e-6)


# Their mean by rows is [4, 1, -1], which is [3, 0, -2] away from START.
START = weights([1, 1, 1])
CLIENTS = (1, [1, 4, 2]), (3, [5, 0, -2])


@pytest.mark.parametrize(
    "name",
    [
        "fedavg",
        "fedprox",
        "fedlc",
        "fedntd",
        "augment",
        "shared-data",
        "fedbn",
        "ditto",
        "finetune",
    ],
)
def test_averages_by_rows(name):
    strategy = strategy_of(name)
    assert model(step(strategy, strategy.start(START), 1, *CLIENTS)) == [4, 1, -1]


def test_fedopt_goes_further_along_the_mean_update():
    strategy = strategy_of("fedopt")
    assert model(step(strategy, strategy.start(START), 1, *CLIENTS)) == [5.5, 1, -2]


def test_fedavgm_carries_momentum_through_a_checkpoint(tmp_path):
    strategy = strategy_of("fedavgm", server_momentum=0.5)
    first = step(strategy, strategy.start(START), 1, *CLIENTS)
    assert model(first) == [4, 1, -1]
    first.save(tmp_path / "state")
    # The update is [0, 2, 1], plus half of [3, 0, -2].
    second = step(strategy, State.load(tmp_path / "state"), 2, (1, [4, 3, 0]))
    assert model(second) == [5.5, 3, -1]


def test_fedadam_carries_both_moments_through_a_checkpoint(tmp_path):
    strategy = strategy_of("fedadam", server_lr=0.1, beta_1=0.5, beta_2=0.75, tau=0.5)
    first = step(strategy, strategy.start(START), 1, *CLIENTS)
    # m = [1.5, 0, -1] and sqrt(v) = [1.5, 0, 1]. Flower corrects for bias as at round + 1.
    rate = 0.1 * (1 - 0.75**2) ** 0.5 / (1 - 0.5**2)
    after_first = [1 + rate * 1.5 / 2, 1, 1 - rate / 1.5]
    assert model(first) == after_first
    assert first.arrays["model"]["w"].dtype == np.float32
    first.save(tmp_path / "state")
    # With no update, m halves and v shrinks to three quarters.
    second = step(strategy, State.load(tmp_path / "state"), 2, (1, after_first))
    rate, root = 0.1 * (1 - 0.75**3) ** 0.5 / (1 - 0.5**3), 0.75**0.5
    moved = [rate * 0.75 / (1.5 * root + 0.5), 0, rate * -0.5 / (root + 0.5)]
    assert model(second) == np.add(after_first, moved).tolist()


def test_fedyogi_moves_its_second_moment_by_a_fixed_share_of_the_square():
    strategy = strategy_of("fedyogi", server_lr=1, beta_1=0, beta_2=0.75, tau=0.5)
    first = step(strategy, strategy.start(START), 1, *CLIENTS)
    assert model(first) == [1 + 3 / 2, 1, 1 - 2 / 1.5]  # v = [9, 0, 4] / 4
    # An update of 1 is below sqrt(v), so v falls by a quarter, from 2.25 to 2.
    second = step(strategy, first, 2, (1, [3.5, 1, 1 - 2 / 1.5]))
    assert model(second) == [2.5 + 1 / (2**0.5 + 0.5), 1, 1 - 2 / 1.5]


def test_fedadagrad_sums_squares():
    strategy = strategy_of("fedadagrad", server_lr=1, tau=1)
    first = step(strategy, strategy.start(START), 1, *CLIENTS)
    assert model(first) == [1 + 3 / 4, 1, 1 - 2 / 3]
    assert model(step(strategy, first, 2, (1, [5.75, 1, 1 / 3]))) == [1.75 + 4 / 6, 1, 1 / 3]


def test_trimmed_mean_cuts_both_ends():
    strategy = strategy_of("trimmed-mean", beta=0.25)
    state = step(strategy, strategy.start(START), 1, *CLIENTS, (9, [99, 1, 0]), (1, [0, 2, -9]))
    assert model(state) == [3, 1.5, -1]


@pytest.mark.parametrize(
    ("beta", "others", "expected"),
    [
        (0.2, [], [5, 2, -2]),
        (0.2, [[3, 3, 0]], [4, 2.5, -1]),
        (0.01, [[3, 3, 0], [4, 1, -1]], [4, 2, -1]),
        (0, [], [302, 2, -300]),
    ],
)
def test_trimmed_mean_cuts_a_wild_client_among_few_unless_beta_is_0(beta, others, expected):
    strategy = strategy_of("trimmed-mean", beta=beta)
    models = *CLIENTS, (1, [900, 2, -900]), *((1, other) for other in others)
    assert model(step(strategy, strategy.start(START), 1, *models)) == expected


def test_fednova_gives_more_steps_no_more_say():
    strategy = strategy_of("fednova")
    # At momentum 0.5, one step counts 1 and two count 2.5.
    updates = [
        Update("a", 1, 1, {"model": weights([3, 1, 1])}),
        Update("b", 1, 2, {"model": weights([1, 6, 1])}),
    ]
    # Each moved 2 a step, and the mean count is 1.75.
    assert model(strategy.step(strategy.start(START), 1, iter(updates))) == [2.75, 2.75, 1]


def test_scaffold_moves_its_control_by_the_sampled_share():
    strategy = strategy_of("scaffold", clients="abcd")
    updates = [
        Update(name, rows, 1, {"model": weights(w), "control": weights(change)})
        for name, (rows, w), change in zip("ab", CLIENTS, ([4, 0, 2], [0, 8, 2]), strict=True)
    ]
    state = strategy.step(strategy.start(START), 1, iter(updates))
    assert model(state) == [4, 1, -1]
    assert strategy.send(state, "c")["control"]["w"].tolist() == [1, 2, 1]


def models_by_client(strategy, state, clients):
    return [strategy.send(state, client)["model"]["w"].tolist() for client in clients]


def test_clustered_averages_within_groups_and_places_a_newcomer_by_loss():
    strategy = strategy_of("clustered", clients="abcd", groups="a,b;c")
    state = step(strategy, strategy.start(START), 1, *CLIENTS, (1, [7, 7, 7]))
    state = strategy.prepare(
        state, [], lambda model, clients: dict.fromkeys(clients, -model["w"][0])
    )
    assert models_by_client(strategy, state, "abcd") == [[4, 1, -1]] * 2 + [[7, 7, 7]] * 2


# From START, a and c move the same way, and b against them.
OPPOSED = (1, [3, 1, 1]), (1, [0, 1, 1]), (1, [5, 2, 1])


def test_hierarchical_splits_clients_whose_updates_oppose_once_warm():
    strategy = strategy_of("hierarchical", clients="abc", warmup=2)
    assert len(step(strategy, strategy.start(START), 1, *OPPOSED).arrays) == 1
    state = step(strategy, strategy.start(START), 2, *OPPOSED)
    assert models_by_client(strategy, state, "abc") == [[4, 1.5, 1], [0, 1, 1], [4, 1.5, 1]]


def test_ifca_moves_a_client_to_the_model_with_its_lowest_loss():
    strategy = strategy_of("ifca", clients="abc", warmup=1)
    state = step(strategy, strategy.start(START), 1, *OPPOSED)
    state = strategy.prepare(
        state, ["c"], lambda model, clients: dict.fromkeys(clients, model["w"][0])
    )
    assert models_by_client(strategy, state, "abc") == [[4, 1.5, 1], [0, 1, 1], [0, 1, 1]]


def test_divergence_is_the_spread_over_the_means_norm():
    divergence = Divergence(LAYOUT)
    for values in ([3, 4, 1], [3, 4, -2], [3, 4, 1]):
        divergence.add(weights(values))
    assert divergence.value() == pytest.approx(2**0.5 / 5)


def test_fedmedian_ignores_sizes_and_a_wild_client():
    strategy = strategy_of("fedmedian")
    state = step(strategy, strategy.start(START), 1, *CLIENTS, (1000, [900, 2, -900]))
    assert model(state) == [5, 2, -2]


def test_fedmedian_refuses_more_models_than_it_may_hold():
    large = [Tensor(name="w", shape=(2**27,), dtype="float32")]
    with pytest.raises(JobError, match="averaging strategy"):
        strategy_of("fedmedian", large, clients="abcdefghij").start(START)


@pytest.mark.parametrize(
    "name", ["fedadam", "fedavgm", "fedopt", "fedyogi", "fedadagrad", "fednova"]
)
def test_server_optimizers_only_average_buffers(name):
    buffers = [
        Tensor(name="variance", shape=(1,), dtype="float32", buffer=True),
        Tensor(name="batches", shape=(), dtype="int64", buffer=True),
    ]

    def with_buffers(variance, batches):
        return START | {"variance": np.float32([variance]), "batches": np.array(batches)}

    strategy = strategy_of(name, LAYOUT + buffers)
    updates = [
        Update("a", 1, 1, {"model": with_buffers(0.1, 2)}),
        Update("b", 3, 1, {"model": with_buffers(0.5, 7)}),
    ]
    stepped = strategy.step(strategy.start(with_buffers(9, 0)), 1, iter(updates)).arrays["model"]
    assert stepped["variance"] == pytest.approx(0.4)
    assert (stepped["batches"], stepped["batches"].dtype, stepped["batches"].shape) == (
        6,
        np.int64,
        (),
    )


def test_unknown_names_are_refused_with_the_valid_ones():
    with pytest.raises(InputError, match=r"'fedbest' is unknown.*fedavg, fedprox"):
        find_strategy("fedbest")
    with pytest.raises(InputError, match=r"'nu' is unknown \(valid: .*mu"):
        strategy_of("fedprox", nu=1)
    with pytest.raises(InputError, match="mu: must be greater than 0"):
        strategy_of("fedprox", mu=-1)
