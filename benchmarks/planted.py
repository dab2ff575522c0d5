"""Splits whose truth is known: each case makes a federation's shards from a seed."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np

from fedskew.lab.partition import Split, split_data
from fedskew.lab.sources import load_source
from fedskew_client.data import Shard, from_arrays
from fedskew_common.base.seeds import generator

FASHION = os.environ.get("FEDSKEW_FASHION", "/usr/share/datasets/fashion-mnist")
FASHION_ROWS = 8000
SHIRT, ANKLE_BOOT, SEVEN, EIGHT = 6, 9, 7, 8
HOSPITALS = ["cleveland", "hungarian", "switzerland", "va"]
EQUAL = np.ones(10)
UNEQUAL = np.geomspace(1, 50, 10)


@dataclass(frozen=True)
class Planted:
    shards: dict[str, Shard]
    outliers: list[str] = field(default_factory=list)
    groups: list[list[str]] = field(default_factory=list)
    hellinger: float | None = None


@cache
def all_rows(source: str) -> tuple[np.ndarray, np.ndarray]:
    data = load_source(FASHION if source == "fashion" else source)
    parts = data.train, data.test
    return np.concatenate([p.x for p in parts]), np.concatenate([p.y for p in parts])


def sample(source: str, seed: int, rows: int = FASHION_ROWS, rare: tuple[int, float] | None = None):
    """Rows in random order. `rare` makes the task one class, at that share, against the rest."""
    x, y = all_rows(source)
    rng = generator(seed, "sample", source)
    if rare is None:
        chosen = rng.permutation(len(y))[:rows]
        return x[chosen], y[chosen]
    positive = y == rare[0]
    count = min(round(rows * rare[1]), positive.sum())
    others = round(count * (1 - rare[1]) / rare[1])
    chosen = [
        *rng.permutation(np.flatnonzero(positive))[:count],
        *rng.permutation(np.flatnonzero(~positive))[:others],
    ]
    chosen = rng.permutation(chosen)
    return x[chosen], positive[chosen].astype(np.int64)


def cut(x, y, sizes, hold_out_at_random: bool = True) -> dict[str, Shard]:
    """Consecutive rows for each site, so that nothing is stratified between sites."""
    ends = np.round(np.cumsum(sizes) / np.sum(sizes) * len(y)).astype(int)[:-1]
    classes = np.arange(y.max() + 1).astype(str)
    shards = {}
    for site, rows in enumerate(np.split(np.arange(len(y)), ends)):
        test, train = np.split(rows, [max(1, len(rows) // 4)])
        arrays = {"x": x[rows], "y": y[rows]}
        if hold_out_at_random:
            arrays = {
                "x_train": x[train],
                "y_train": y[train],
                "x_test": x[test],
                "y_test": y[test],
            }
        shards[f"client-{site:02d}"] = from_arrays(arrays | {"classes": classes})
    return shards


def at_random(source: str, sizes, rare, seed: int) -> Planted:
    return Planted(cut(*sample(source, seed, rare=rare), sizes))


def partitioned(source: str, seed: int, rare=None, long_tail=False, **settings) -> Planted:
    x, y = sample(source, seed, rare=rare)
    if long_tail:
        kept = generator(seed, "tail").random(len(y)) < 0.8**y
        x, y = x[kept], y[kept]
    partition = split_data(from_arrays({"x": x, "y": y}), Split(seed=seed, **settings))
    truth = partition.manifest
    groups = truth.groups if len(truth.groups) > 1 else []
    return Planted(dict(partition.shards()), truth.corrupted, groups, truth.hellinger)


def mislabelled_positives(keep_prevalence: bool, seed: int) -> Planted:
    """At 5% prevalence, the one large site marks no row positive, or marks the wrong ones."""
    x, y = sample("fashion", seed, 9000, (ANKLE_BOOT, 0.05))
    large = np.arange(len(y)) >= 6000
    y[large] = generator(seed, "mislabel").permutation(y[large]) if keep_prevalence else 0
    shards = cut(x, y, [1] * 9 + [4.5], hold_out_at_random=False)
    return Planted(shards, outliers=["client-09"])


def patients(visits: int, name_them: bool, seed: int) -> Planted:
    """Identical sites of 150 made-up patients, whose visits differ only a little."""
    rng = generator(seed, "patients")
    effects = rng.normal(size=8)
    shards = {}
    for site in range(10):
        traits = rng.normal(size=(150, 8))
        ill = traits @ effects / np.linalg.norm(effects) + rng.normal(0.3, 0.7, 150) > 0
        patient = np.repeat(np.arange(150), rng.integers(1, 2 * visits, 150))
        x = traits[patient] + rng.normal(0, 0.1, (len(patient), 8))
        arrays = {"x": x, "y": ill[patient]} | ({"groups": patient} if name_them else {})
        shards[f"client-{site:02d}"] = from_arrays(arrays)
    return Planted(shards)


def hospitals(shuffled: bool, seed: int, data: Path | None = None) -> Planted:
    folder = (data or Path(os.environ["FEDSKEW_TEST_DATA"])) / "heart-disease"
    tables = [np.genfromtxt(folder / f"processed.{h}.data", delimiter=",") for h in HOSPITALS]
    rows = np.concatenate(tables)
    if shuffled:
        rows = generator(seed, "shuffle").permutation(rows)
    sizes = [len(table) for table in tables]
    shards = cut(rows[:, :-1], (rows[:, -1] > 0).astype(int), sizes, hold_out_at_random=False)
    return Planted(dict(zip(HOSPITALS, shards.values(), strict=True)))


ALPHAS = [0.01, 0.1, 1, 10, 100, 1e6]
Case = tuple[Callable[[int], Planted], int]


def _identical() -> dict[str, Case]:
    cases: dict[str, Case] = {}
    for source, rare, seeds in (("digits", EIGHT, 19), ("fashion", SHIRT, 4)):
        for labels, skewed in (("balanced", None), ("90-10", (rare, 0.1))):
            for sizes, shares in (("equal", EQUAL), ("unequal", UNEQUAL)):
                make = partial(at_random, source, shares, skewed)
                cases[f"{source} {labels} {sizes}"] = make, seeds
    cases["digits stratified"] = partial(partitioned, "digits", alpha=1e6), 10
    return cases


def _split(source: str, seeds: int, **settings) -> Case:
    return partial(partitioned, source, **settings), seeds


# Families of cases; each case with how many seeds it is run on.
CASES: dict[str, dict[str, Case]] = {
    "identical": _identical(),
    "label": {
        "digits alpha 1": _split("digits", 8, alpha=1),
        "digits alpha 0.1": _split("digits", 4, alpha=0.1),
        "digits two labels": _split("digits", 4, scheme="labels", labels=2),
        "digits five labels": _split("digits", 2, scheme="labels", labels=5),
        "digits two classes alpha 1": _split("digits", 2, rare=(EIGHT, 0.2), alpha=1),
    },
    "quantity": {"digits alpha 0.5": _split("digits", 20, scheme="quantity", alpha=0.5)},
    "feature": {
        "digits two rotations": _split("digits", 8, scheme="rotation", rotations=2),
        "digits three rotations": _split("digits", 8, scheme="rotation", rotations=3),
        "fashion two rotations": _split("fashion", 1, scheme="rotation", rotations=2),
        "digits long tail rotated": _split(
            "digits", 2, long_tail=True, scheme="rotation", clients=6
        ),
        "digits 80-20 rotated": _split(
            "digits", 2, rare=(SEVEN, 0.2), scheme="rotation", clients=6
        ),
        "digits noise": _split("digits", 4, scheme="noise"),
        "fashion noise": _split("fashion", 1, scheme="noise"),
    },
    "outlier": {
        "digits one corrupted": _split("digits", 7, scheme="corrupt"),
        "digits one half corrupted": _split("digits", 6, scheme="corrupt", corruption=0.5),
        "digits two corrupted": _split("digits", 2, scheme="corrupt", corrupted=2),
        "fashion 5% positives lost": (partial(mislabelled_positives, False), 2),
        "fashion 5% positives misplaced": (partial(mislabelled_positives, True), 3),
    },
    "alpha": {f"fashion {alpha:g}": _split("fashion", 5, alpha=alpha) for alpha in ALPHAS},
    "visits": {
        "one visit": (partial(patients, 1, False), 10),
        "five visits": (partial(patients, 5, True), 20),
        "five visits, patients not named": (partial(patients, 5, False), 3),
    },
    "hospitals": {
        "real": (partial(hospitals, False), 5),
        "shuffled": (partial(hospitals, True), 20),
    },
}
