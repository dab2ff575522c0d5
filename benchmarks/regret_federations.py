"""The federations on which `regret.py` judges recommendations. A seed draws their rows."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_digits

from benchmarks.heart import HEADER, HOSPITALS
from fedskew.lab.partition.folder import partition
from fedskew_client.data import draft_task, find_shards
from tests.support import sites_of

FASHION = Path("/usr/share/datasets/fashion-mnist")
IMAGES_TO_TRAIN, IMAGES_TO_TEST = 1500, 2000
MOST_TO_TEST = 600


@dataclass(frozen=True)
class Case:
    write: Callable
    """From the folder of data, a folder to write to and a seed, to the shards and their task."""
    settings: dict = field(default_factory=dict)
    bad: tuple[str, ...] = ()
    """The sites whose rows are changed, in both parts."""
    spoil: Callable | None = None
    score: str = "accuracy"

    def sites(self, data, folder, seed):
        paths, task = self.write(data, folder, seed)
        rng = np.random.default_rng(seed)
        for name in self.bad:
            self.spoil(paths[name], rng)
        return sites_of(paths, folder / "state", task)


def heart(data):
    read = partial(pd.read_csv, names=HEADER.split(","), na_values="?")
    frames = {name: read(data / f"heart-disease/processed.{name}.data") for name in HOSPITALS}
    return {name: f.assign(num=np.where(f["num"] > 0, "ill", "well")) for name, f in frames.items()}


def files(folder, separator=","):
    return lambda data: {
        path.stem: pd.read_csv(path, sep=separator) for path in sorted(data.glob(f"{folder}/*.csv"))
    }


def schools(data):
    pupils = pd.read_csv(data / "exams/exams.csv").drop(columns="student")
    largest = pupils["school"].value_counts().index[:10]
    return {f"school-{s}": pupils[pupils["school"] == s].drop(columns="school") for s in largest}


def real(read, label, most_to_train=10**6, **roles):
    """The data's own sites, each with at least a third of its rows to test on."""

    def write(data, folder, seed):
        for name, frame in read(data).items():
            train = min(2 * len(frame) // 3, most_to_train)
            rows = frame.sample(frac=1, random_state=seed)[: train + MOST_TO_TEST]
            part = np.where(np.arange(len(rows)) < train, "train", "test")
            rows.assign(part=part).to_csv(folder / f"{name}.csv", index=False)
        paths = find_shards(folder)
        return paths, draft_task(list(paths.values()), label, split="part", **roles)[0]

    return write


@cache
def idx(folder, part):
    x, y = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return x[16:].reshape(-1, 28, 28), y[8:].astype(int)


def images(folder, rng):
    arrays = {}
    for part, name, rows in ("train", "train", IMAGES_TO_TRAIN), ("test", "t10k", IMAGES_TO_TEST):
        x, y = idx(folder, name)
        chosen = rng.choice(len(y), rows, replace=False)
        arrays |= {f"x_{part}": x[chosen], f"y_{part}": y[chosen]}
    return arrays


def table(load):
    x, y = load(return_X_y=True)
    return {"x": x.astype(np.float32), "y": y}


SOURCES = {
    "fashion": lambda data, rng: images(FASHION, rng),
    "mnist": lambda data, rng: images(data / "mnist", rng),
    "digits": lambda data, rng: table(load_digits),
    "cancer": lambda data, rng: table(load_breast_cancer),
}


def dealt(source, **split):
    """One data set, dealt to eight sites."""

    def write(data, folder, seed):
        np.savez(folder / "source.npz", **SOURCES[source](data, np.random.default_rng(seed)))
        partition(folder / "source.npz", folder / "shards", clients=8, seed=seed, **split)
        return find_shards(folder / "shards"), None

    return write


def relabelled(change):
    def spoil(path, rng):
        arrays = dict(np.load(path))
        np.savez(path, **arrays | {y: change(arrays[y], rng) for y in ("y_train", "y_test")})

    return spoil


def outcomes_swapped(path, rng):
    rows = pd.read_csv(path)
    rows.replace({"outcome": {"good": "poor", "poor": "good"}}).to_csv(path, index=False)


def inverted(path, rng):
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {x: 255 - arrays[x] for x in ("x_train", "x_test")})


def first(count):
    return tuple(f"client-{number:02}" for number in range(count))


SHIFTED = relabelled(lambda y, rng: (y + 1) % 10)
MOSTLY_SHIFTED = relabelled(lambda y, rng: (y + (rng.random(len(y)) < 0.6)) % 10)
AT_RANDOM = relabelled(lambda y, rng: rng.integers(10, size=len(y)))
FOUR_SWAPPED = relabelled(lambda y, rng: np.where(y < 4, y ^ 1, y))
MLP, LONG = {"model": "mlp"}, {"rounds": 20, "epochs": 2}
STROKE = real(files("stroke/countries"), "outcome", 150)

CASES = {
    "Heart disease, 4 hospitals": Case(real(heart, "num", categories=["cp", "thal"])),
    "Stroke, 10 countries": Case(STROKE),
    "Stroke, 3 countries with outcomes swapped": Case(
        STROKE, {}, ("argentina", "norway", "poland"), outcomes_swapped
    ),
    "Wine quality as classes, red and white": Case(
        real(files("wine", ";"), "quality", 800, target="class")
    ),
    "Breast cancer, alpha 0.1": Case(dealt("cancer", alpha=0.1)),
    "Digits, 2 classes each": Case(dealt("digits", scheme="labels", labels=2), LONG),
    "Digits, alpha 0.5, 3 sites with random labels": Case(
        dealt("digits", alpha=0.5), {}, first(3), AT_RANDOM
    ),
    "Digits, 4 sites against 4": Case(dealt("digits", scheme="iid"), {}, first(4), SHIFTED),
    "Fashion, no skew": Case(dealt("fashion", scheme="iid"), MLP),
    "Fashion, alpha 0.1": Case(dealt("fashion", alpha=0.1), MLP),
    "Fashion, 2 classes each": Case(dealt("fashion", scheme="labels", labels=2), MLP | LONG),
    "Fashion, alpha 0.5, LeNet": Case(dealt("fashion", alpha=0.5), {"rounds": 12, "epochs": 2}),
    "Fashion, 3 sites with 60% wrong labels": Case(
        dealt("fashion", scheme="iid"), MLP, first(3), MOSTLY_SHIFTED
    ),
    "Fashion, alpha 1, 2 sites with wrong labels": Case(
        dealt("fashion", alpha=1), MLP, first(2), SHIFTED
    ),
    "MNIST, 4 rotations": Case(dealt("mnist", scheme="rotation", rotations=4), MLP),
    "MNIST, 3 sites swap 4 classes": Case(
        dealt("mnist", scheme="iid"), MLP, first(3), FOUR_SWAPPED
    ),
    "MNIST, alpha 0.1": Case(dealt("mnist", alpha=0.1), MLP),
    "Fashion, 2 sites with inverted images": Case(
        dealt("fashion", scheme="iid"), MLP, first(2), inverted
    ),
    "Digits, unequal sizes, Adam": Case(
        dealt("digits", scheme="quantity", alpha=1), {"optimizer": "adam"}
    ),
    "Breast survival, 6 regions": Case(
        real(files("breast-survival"), "E", time="T"), score="c_index"
    ),
    "Exams, 10 schools": Case(real(schools, "normexam"), score="mae"),
}
