"""The four heart-disease hospitals: their skew, and federated against pooled training.

    python benchmarks/heart.py FOLDER

FOLDER holds UCI's processed.*.data files. Pooled training has the same training and test rows as
the federation, at one site. Every setting is the default.
"""

import sys
from pathlib import Path
from statistics import mean

import numpy as np

import fedskew
from fedskew.lab.partition import Split, split_data
from fedskew_client.data import draft_task, from_arrays, read_shard
from fedskew_common.task.schema import Reading, Task

HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
HEADER = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
SEEDS = range(5)


def hospitals(folder: Path) -> tuple[dict[str, Path], Task]:
    paths = {name: folder / f"processed.{name}.data" for name in HOSPITALS}
    task, _ = draft_task(
        list(paths.values()),
        "num",
        categories=["cp", "thal"],
        aliases={"healthy": ["0"], "disease": ["1", "2", "3", "4"]},
        reading=Reading(header=HEADER.split(",")),
    )
    return paths, task


def pooled(paths: dict[str, Path], task: Task) -> dict[str, np.ndarray]:
    shards = [read_shard(path, task) for path in paths.values()]
    return {
        f"{axis}_{part}": np.concatenate([getattr(getattr(s, part), axis) for s in shards])
        for part in ("train", "test")
        for axis in "xy"
    }


def shuffled(rows: dict[str, np.ndarray], task: Task, seed: int) -> list[tuple[np.ndarray, ...]]:
    split = split_data(from_arrays(rows, task), Split(scheme="iid", clients=4, seed=seed))
    return [(s.train.x, s.train.y, s.test.x, s.test.y) for _, s in split.shards()]


def row(name: str, values: list[float]) -> None:
    print(f"| {name} | {mean(values):.3f} | {min(values):.3f} to {max(values):.3f} |")


def main() -> None:
    paths, task = hospitals(Path(sys.argv[1]))
    rows = pooled(paths, task)
    measured = {"real": [], "shuffled": []}
    with fedskew.LocalFederation(paths, task=task, workers=1) as federation:
        measured["real"] = [federation.measure(seed=seed) for seed in SEEDS]
        federated = [federation.train(seed=seed) for seed in SEEDS]
    with fedskew.LocalFederation([tuple(rows.values())], task=task) as one_site:
        central = [one_site.train(seed=seed) for seed in SEEDS]
    for seed in SEEDS:
        with fedskew.LocalFederation(shuffled(rows, task, seed), task=task, workers=1) as mixed:
            measured["shuffled"].append(mixed.measure(seed=seed))

    print("| | Mean | Range |\n|---|---|---|")
    for name, results in measured.items():
        skewed = sum(result.skewed for result in results)
        row(f"Dataskew, {name} ({skewed} of {len(results)} skewed)", [r.dataskew for r in results])
        row(f"Noise floor, {name}", [result.noise_floor for result in results])
    row("Accuracy, federated", [result.accuracy for result in federated])
    row("Accuracy, pooled", [result.accuracy for result in central])
    row("Accuracy, pooled, best round", [max(r.accuracy for r in c.rounds) for c in central])


if __name__ == "__main__":
    main()
