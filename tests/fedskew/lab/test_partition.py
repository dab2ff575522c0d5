"""The schemes, in memory."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedskew.lab.partition import Split, split_data
from fedskew.lab.partition.deal import dirichlet
from fedskew.lab.partition.folder import partition
from fedskew.lab.partition.split import label_distances
from fedskew.lab.sources import load_source
from fedskew_client.data import from_arrays
from fedskew_client.data.paths import find_shards
from fedskew_client.data.read import read_shard
from fedskew_common.base.errors import InputError
from fedskew_common.task.schema import load_task
from tests.helpers import ROLES, wards, write_tables


def numbered(rows=2000, classes=10, **more):
    """A table whose first column is the row's number."""
    x = np.arange(rows, dtype=np.float32)[:, None]
    return from_arrays({"x": x, "y": np.arange(rows) % classes, **more})


def images(rows=400):
    x = np.random.default_rng(0).integers(100, 156, (rows, 4, 4), dtype=np.uint8)
    return from_arrays({"x": x, "y": np.arange(rows) % 4})


def counts(result, part="train"):
    return np.array([getattr(client, part) for client in result.manifest.clients.values()])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from(["dirichlet", "balanced-dirichlet", "quantity"]),
    st.floats(-5, 6),
    st.integers(1, 30),
    st.integers(1, 12),
    st.integers(0, 99),
)
def test_every_row_has_one_client_and_every_client_enough(scheme, power, clients, classes, seed):
    split = Split(scheme=scheme, alpha=10**power, clients=clients, seed=seed, min_train=15)
    result = split_data(numbered(600, classes), split)
    shards = dict(result.shards())
    rows = [part.x[:, 0] for shard in shards.values() for part in (shard.train, shard.test)]
    assert sorted(np.concatenate(rows)) == list(range(600))
    for name, shard in shards.items():
        assert len(shard.train) >= 15
        assert len(shard.test) >= 5
        np.testing.assert_array_equal(shard.train.y, shard.train.x[:, 0] % classes)
        assert result.manifest.clients[name].test == list(
            np.bincount(shard.test.y, minlength=classes)
        )


@pytest.mark.parametrize("alpha", [1e-5, 0.1, 1, 100])
def test_the_draw_has_a_dirichlets_variance(alpha):
    rng = np.random.default_rng(0)
    draws = np.array([dirichlet(alpha, 5, rng) for _ in range(4000)])
    assert draws.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.05)


def test_skew_falls_as_alpha_grows_and_the_seed_decides():
    data = numbered()
    made = [split_data(data, Split(alpha=alpha)).manifest for alpha in (1e-5, 0.1, 1, 10, 1e6)]
    assert (np.diff([manifest.hellinger for manifest in made]) < 0).all()
    assert split_data(data, Split(alpha=1)).manifest == made[2]
    assert split_data(data, Split(alpha=1, seed=1)).manifest.clients != made[2].clients


def test_the_test_part_follows_the_training_parts_draw():
    result = split_data(numbered(8000), Split(alpha=1))
    assert np.abs(counts(result) / 3 - counts(result, "test")).max() < 1.5


def test_topping_up_is_recorded_and_tests_what_was_trained():
    result = split_data(numbered(classes=3), Split(alpha=1e-5))
    topped = [client for client in result.manifest.clients.values() if client.topped_up_train]
    assert len(topped) >= 7
    for client in topped:
        assert (client.topped_up_train, client.topped_up_test) == (10, 5)
        assert set(np.flatnonzero(client.test)) <= set(np.flatnonzero(client.train))


def strays(result):
    """The topped-up clients that are tested on a class that they do not train on."""
    return [
        name
        for name, client in result.manifest.clients.items()
        if (client.topped_up_train or client.topped_up_test)
        and set(np.flatnonzero(client.test)) - set(np.flatnonzero(client.train))
    ]


@pytest.mark.parametrize("seed", range(4))
def test_test_rows_are_traded_until_they_are_of_the_classes_trained_on(seed):
    result = split_data(load_source("digits"), Split(alpha=0.05, clients=50, seed=seed))
    assert (strays(result), result.manifest.warnings) == ([], [])
    assert counts(result, "test").sum(axis=1).min() == 5


def test_clients_whose_classes_have_no_test_rows_to_spare_are_named():
    result = split_data(load_source("digits"), Split(alpha=0.001, clients=80))
    (warning,) = result.manifest.warnings
    assert re.findall(r"client-\d+", warning) == strays(result) != []
    assert "--min-test" in warning


def test_iid_is_a_shuffle_into_equal_parts():
    train = counts(split_data(numbered(), Split(scheme="iid", clients=7)))
    assert np.ptp(train.sum(axis=1)) <= 1
    assert train.std() > 2  # Chance's share, which dealing class by class would remove.


def test_quantity_skews_sizes_alone():
    result = split_data(numbered(40_000), Split(scheme="quantity", min_train=300))
    sizes = counts(result).sum(axis=1)
    assert sizes.max() > 10 * sizes.min()
    assert result.manifest.hellinger < 0.06


def test_balanced_dirichlet_stops_dealing_to_full_clients():
    for seed in range(5):
        split = Split(scheme="balanced-dirichlet", alpha=0.1, seed=seed, min_train=1, min_test=1)
        train = counts(split_data(numbered(8000), split))
        before = train.cumsum(axis=1) - train
        assert not train[before > 600 + 10].any()


@pytest.mark.parametrize(("labels", "niro"), [(1, 1), (2, 0.444)])
def test_labels_a_client(labels, niro):
    result = split_data(numbered(), Split(scheme="labels", labels=labels))
    assert ((counts(result) > 0).sum(axis=1) == labels).all()
    np.testing.assert_array_equal(counts(result) > 0, counts(result, "test") > 0)
    assert result.manifest.niro == pytest.approx(niro, abs=0.001)


def test_rotation_groups_are_planted_and_recorded():
    data = images()
    result = split_data(data, Split(scheme="rotation", rotations=3, clients=6))
    assert [len(group) for group in result.manifest.groups] == [2, 2, 2]
    angles = {name: client.rotation for name, client in result.manifest.clients.items()}
    assert sorted(angles[a] for a, b in result.manifest.groups if angles[a] == angles[b]) == [
        0,
        90,
        180,
    ]
    for name, shard in result.shards():
        original = data.test.x[result.rows[name][1][0]]
        np.testing.assert_array_equal(shard.test.x[0], np.rot90(original, angles[name] // 90))


def test_noise_grows_from_client_to_client():
    data = images()
    result = split_data(data, Split(scheme="noise", noise=0.1, clients=3))
    added = [s.train.x.astype(int) - data.train.x[result.rows[n][0]] for n, s in result.shards()]
    assert [noise.std() / 255 for noise in added] == pytest.approx([0, 0.05, 0.1], rel=0.1)


def test_noise_in_a_table_follows_each_column():
    data = numbered()
    result = split_data(data, Split(scheme="noise", noise=1, clients=2))
    added = dict(result.shards())["client-01"].train.x - data.train.x[result.rows["client-01"][0]]
    assert added.std() == pytest.approx(data.train.x.std(), rel=0.1)


@pytest.mark.parametrize("share", [1, 0.3])
def test_only_the_named_clients_are_corrupted(share):
    result = split_data(numbered(8000), Split(scheme="corrupt", corrupted=2, corruption=share))
    assert len(result.manifest.corrupted) == 2
    for name, shard in result.shards():
        expected = share if name in result.manifest.corrupted else 0
        for part in (shard.train, shard.test):
            assert (part.y != part.x[:, 0] % 10).mean() == pytest.approx(expected, rel=0.3)


def test_a_patient_goes_to_one_client():
    result = split_data(numbered(groups=np.arange(2000) // 4), Split(alpha=0.1))
    parts = [part for _, shard in result.shards() for part in (shard.train, shard.test)]
    assert sum(len(set(part.x[:, 0] // 4)) for part in parts) == 500


def test_distances_worked_by_hand():
    kl, hellinger = label_distances(np.array([[4, 0], [0, 4], [2, 2]]))
    assert kl == pytest.approx([np.log(2), np.log(2), 0])
    assert hellinger == pytest.approx([0.5412, 0.5412, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"clients": 200}, "need 2,000, but there are 1,500"),
        ({"min_test": 51}, "lower --min-test"),
        ({"scheme": "zipf"}, "valid: dirichlet"),
        ({"scheme": "iid", "alpha": 1}, "alpha is for the scheme dirichlet"),
        ({"alpha": 0}, "alpha"),
        ({"alpha": float("nan")}, "alpha"),
        ({"scheme": "labels", "labels": 1, "clients": 4}, "from 3 to 10"),
        ({"scheme": "rotation"}, "square images"),
        ({"scheme": "corrupt", "corrupted": 11}, "only 10 clients"),
        ({"scheme": "column"}, "needs `by`"),
    ],
)
def test_what_cannot_be_done_is_refused(asked, said):
    with pytest.raises(InputError, match=said):
        split_data(numbered(), Split.parse(asked, "split"))


@pytest.mark.parametrize("target", ROLES)
def test_other_targets_are_dealt_by_ranges_of_their_label(target, tmp_path):
    (source,) = write_tables(wards(target, [1200]), tmp_path / "source").iterdir()

    def spread(name, **settings):
        manifest = partition(source, tmp_path / name, 4, **settings, **ROLES[target])
        task = load_task(tmp_path / name / "task.toml")
        shards = [read_shard(path, task) for path in find_shards(tmp_path / name).values()]
        assert (manifest.target, sum(len(s.train) + len(s.test) for s in shards)) == (target, 1200)
        return manifest, shards, np.ptp([shard.train.y.mean() for shard in shards])

    assert spread("skewed", alpha=0.05)[2] > 3 * spread("iid", scheme="iid")[2]
    manifest, shards, _ = spread("corrupt", scheme="corrupt")
    labels = [s.train.y.reshape(len(s.train), -1)[:, 0] for s in shards]
    related = [
        abs(np.corrcoef(s.train.x[:, 0], y)[0, 1]) > 0.25
        for s, y in zip(shards, labels, strict=True)
    ]
    assert related == [name not in manifest.corrupted for name in manifest.clients]


def test_the_smallest_site_of_a_split_by_column_gets_a_test_row(tmp_path):
    frame = wards("number", [300])["ward-0"].assign(school=[*range(40), *range(40), *[99] * 220])
    frame.to_csv(tmp_path / "all.csv", index=False)
    least = {"min_train": 1, "min_test": 1}
    manifest = partition(
        tmp_path / "all.csv", tmp_path / "out", None, "column", by="school", label="stay", **least
    )
    assert len(manifest.clients) == 41
