"""How much accuracy a recommendation gives up, against the best candidate in full runs.

    python -m benchmarks.regret [RACE_SEED]

The race sees one seed. Its candidates, and the paper's choice, then run in full on two others.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits

from fedskew import RecommendSpec, TrainSpec
from fedskew.lab.partition.folder import partition
from fedskew_client.data import find_shards
from fedskew_common.base.names import join_names
from fedskew_common.stats.skew.metrics import PAPER_HIGH, PAPER_LOW
from tests.support import run_in_memory, sites_of

RUN = {"rounds": 20, "epochs": 5}
SPLITS = {
    "none": {"scheme": "iid"},
    "label, alpha 0.1": {"alpha": 0.1},
    "label, 2 classes each": {"scheme": "labels", "labels": 2},
    "quantity": {"scheme": "quantity", "alpha": 0.5},
    "feature, 4 rotations": {"scheme": "rotation", "rotations": 4},
    "feature, noise": {"scheme": "noise", "noise": 1.0},
    "outlier, 2 corrupted": {"scheme": "corrupt", "corrupted": 2},
}
FEDERATIONS = [
    *(("digits", split) for split in SPLITS if split != "feature, noise"),
    *(
        ("digits table", split)
        for split in ("label, 2 classes each", "feature, noise", "outlier, 2 corrupted")
    ),
    *(("breast cancer", split) for split in ("none", "label, alpha 0.1", "quantity")),
]
TABLES = {"digits table": load_digits, "breast cancer": load_breast_cancer}


def papers_choice(dataskew):
    return "fedavg" if dataskew < PAPER_LOW else "fedmedian" if dataskew < PAPER_HIGH else "fedprox"


def judge(data, split, seed, folder):
    source = data
    if data in TABLES:
        x, y = TABLES[data](return_X_y=True)
        np.savez(source := folder / "table.npz", x=x.astype(np.float32), y=y)
    manifest = partition(source, folder / "shards", seed=seed, **SPLITS[split])
    sites, accuracies = sites_of(find_shards(folder / "shards"), folder), {}

    def accuracy(strategy, params):
        key = strategy, params.get("exclude")
        if key not in accuracies:
            specs = [
                TrainSpec(strategy=strategy, params=params, seed=seed + n, **RUN)
                for n in (100, 200)
            ]
            accuracies[key] = 100 * statistics.mean(
                run_in_memory(sites, s).result.accuracy for s in specs
            )
        return accuracies[key]

    raced = run_in_memory(sites, RecommendSpec(seed=seed, **RUN)).result
    paper = accuracy(papers_choice(raced.measurement.dataskew), {})
    best = max(paper, *(accuracy(c.strategy, c.params) for c in raced.candidates if not c.error))
    chosen = accuracy(raced.strategy, raced.params)
    regrets = [best - chosen, best - accuracy("fedavg", {}), best - paper]
    label = raced.strategy + " without outliers" * ("exclude" in raced.params)
    print(
        f"| {data} | {split} | {label} | {best:.1f} |",
        *(f"{v:.1f} |" for v in (*regrets, raced.cost)),
    )
    if manifest.corrupted:
        without = accuracy("fedavg", {"exclude": join_names(manifest.corrupted)})
        print(f"  recommended {chosen:.1f}; FedAvg without the corrupted clients {without:.1f}")
    print(
        "  ",
        {k[0] + "-x" * bool(k[1]): round(v, 1) for k, v in accuracies.items()},
        file=sys.stderr,
    )
    return [*regrets, raced.cost]


if __name__ == "__main__":
    print("| Data | Skew | Recommended | Best | Regret | FedAvg's | The paper's | Cost |")
    rows = []
    for data, split in FEDERATIONS:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(judge(data, split, int(sys.argv[1]) if sys.argv[1:] else 1, Path(scratch)))
    print("| Mean | | | |", *(f"{value:.2f} |" for value in np.mean(rows, axis=0)))
