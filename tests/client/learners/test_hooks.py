"""Each strategy's client half, on a few weights, against numbers worked by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

from fedskew_client.learners.torch.batches import Examples, Inputs
from fedskew_client.learners.torch.hooks import find_hook
from fedskew_client.learners.torch.models import weights_of
from fedskew_client.learners.torch.objectives.classes import CrossEntropy
from fedskew_client.learners.torch.training import train as train_by
from fedskew_common.queries.training import LocalTraining

ONE_STEP = LocalTraining(epochs=1, lr=1, momentum=0)


def train(hook, examples, local, seed):
    return train_by(hook, examples, CrossEntropy(), local, seed)


def examples(labels, classes=2):
    rows = np.ones((len(labels), 1), np.float32)
    return Examples(Inputs(rows, torch.device("cpu")), torch.tensor(labels), classes, None)


def logits(*values):
    """A model whose logits are its weights, as its input is always 1."""
    model = nn.Linear(1, len(values), bias=False)
    model.weight.data = torch.tensor(values, dtype=torch.float32)[:, None]
    return model


def column(*values):
    return {"weight": np.float32(values)[:, None]}


def values(weights):
    return pytest.approx(weights["weight"].ravel().tolist(), abs=1e-6)


# At equal logits, the gradient for a row of class 0 is [-0.5, 0.5].


def test_fedprox_adds_the_gradient_of_the_squared_distance():
    hook = find_hook("fedprox")(logits(4, 4), {"mu": 0.5}, {"model": column(1, 8)})
    train(hook, examples([0]), ONE_STEP, 0)
    # The pull is 0.5 * [3, -4]. The unsquared norm would divide it by 5.
    assert values(hook.reply()["model"]) == [4 + 0.5 - 1.5, 4 - 0.5 + 2]


def test_scaffold_corrects_the_gradient_and_keeps_the_raw_one():
    state = {"control": column(1, 1)}
    hook = find_hook("scaffold")(logits(0, 0), {}, {"control": column(3, 0)}, state)
    train(hook, examples([0]), ONE_STEP, 0)
    assert values(hook.reply()["model"]) == [0.5 - 2, -0.5 + 1]
    # The paper's option II: (x - y) / (steps * lr) - c + c_i.
    assert values(hook.state["control"]) == [1.5 - 3 + 1, -0.5 - 0 + 1]
    assert values(hook.reply()["control"]) == [-1.5, -0.5]


def test_fedlc_lowers_rare_logits_and_leaves_absent_classes_alone():
    hook = find_hook("fedlc")(logits(0, 0, 0), {"tau": 2 * math.log(3)})
    train(hook, examples([0] * 16 + [1], 3), ONE_STEP, 0)
    # Margins of log 3 and 2 log 3 make the odds 3 to 1.
    assert values(hook.reply()["model"]) == [16 / 17 - 0.75, 1 / 17 - 0.25, 0]


def test_fedntd_distils_only_the_other_classes():
    hook = find_hook("fedntd")(logits(0, 9, 0), {"beta": 2, "temperature": 1})
    hook.before_training(examples([1], 3))
    hook.model.weight.data = torch.tensor([[math.log(3)], [-5], [0]])
    loss = hook.loss(torch.ones(1, 1), torch.tensor([1]), lambda *_: 0)
    assert loss.item() == pytest.approx(
        2 * (0.5 * math.log(0.5 / 0.75) + 0.5 * math.log(0.5 / 0.25))
    )


def test_local_goes_on_from_its_own_model_and_sends_nothing():
    hook = find_hook("local")(logits(9, 0), state={"own": column(2, 2)})
    train(hook, examples([0]), ONE_STEP, 0)
    assert (values(hook.state["own"]), hook.reply()) == ([2.5, 1.5], {})


def test_ditto_sends_the_global_model_and_scores_its_own():
    hook = find_hook("ditto")(
        logits(0, 0), {"mu": 0.5}, {"model": column(0, 0)}, {"own": column(2, 2)}
    )
    train(hook, examples([0]), ONE_STEP, 0)
    assert values(hook.reply()["model"]) == [0.5, -0.5]
    hook.before_evaluation()
    assert values(weights_of(hook.model)) == [2 + 0.5 - 1, 2 - 0.5 - 1]


def test_fedbn_keeps_only_its_normalisation_layers():
    def model():
        return nn.Sequential(logits(10, 20), nn.BatchNorm1d(2))

    trained = find_hook("fedbn")(model())
    train(trained, examples([0, 1]), ONE_STEP, 0)
    assert {name.partition(".")[0] for name in trained.state["own"]} == {"1"}
    scored = find_hook("fedbn")(model(), state=trained.state)
    scored.before_evaluation()
    assert scored.model[1].running_mean.tolist() == pytest.approx([1, 2])


class OwnRMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))


@pytest.mark.parametrize(
    "norm",
    [
        nn.InstanceNorm1d(2, affine=True),
        nn.InstanceNorm2d(2, affine=True, track_running_stats=True),
        nn.InstanceNorm3d(2, affine=True),
        nn.SyncBatchNorm(2),
        nn.GroupNorm(1, 2),
        nn.LayerNorm(2),
        nn.RMSNorm(2),
        OwnRMSNorm(2),
    ],
    ids=lambda norm: type(norm).__name__,
)
def test_fedbn_keeps_every_kind_of_normalisation(norm):
    hook = find_hook("fedbn")(nn.Sequential(spectral_norm(nn.Linear(1, 2)), norm))
    hook.after_training(1, None)
    assert set(hook.state["own"]) == {f"1.{name}" for name in norm.state_dict()}


class OnAppleGpu(torch.Tensor):
    """Stands in for a tensor on a device that has no float64."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        if function is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        if isinstance(result, cls) and result.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64")
        return result


def test_augment_needs_no_float64_on_the_device():
    site = examples([0, 0, 0, 1])
    hook = find_hook("augment")(nn.Identity(), {"alpha": 1, "strength": 0.1})
    hook.before_training(replace(site, labels=site.labels.as_subclass(OnAppleGpu)))
    assert len(hook.epoch_order(4)) == 4


def test_augment_draws_and_changes_only_rare_classes_more():
    torch.manual_seed(0)
    hook, site = (
        find_hook("augment")(nn.Identity(), {"alpha": 1, "strength": 0.1}),
        examples([0] * 9 + [1]),
    )
    hook.before_training(site)
    # The mean class has 5 rows, so the lone row weighs 5 against the others' 9.
    assert site.labels[hook.epoch_order(20_000)].float().mean() == pytest.approx(5 / 14, abs=0.01)
    for x in (torch.rand(2, 3), torch.rand(2, 1, 8, 8)):
        seen = hook.loss(x, torch.tensor([0, 1]), lambda changed, y: changed)
        assert [torch.equal(*pair) for pair in zip(seen, x, strict=True)] == [True, False]


def test_shared_data_adds_public_rows_to_each_batch():
    hook = find_hook("shared-data")(logits(0, 0), {"share": 0.25}, public=examples([1]))
    train(hook, examples([0] * 4), ONE_STEP, 0)
    assert values(hook.reply()["model"]) == [4 / 5 - 0.5, 1 / 5 - 0.5]
