"""Training on real numbers and survival times, beside the dullest rivals.

    python -m benchmarks.targets DATA

DATA holds exams/, wine/, dialysis/ and breast-survival/. Every setting is the default, but for the
strategy. Each figure is the mean and the range over three seeds.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sksurv.metrics import concordance_index_censored

import fedskew

SEEDS = range(3)


def by_site(file, column, *unused):
    frame = pd.read_csv(file).drop(columns=list(unused))
    return {f"{column} {name}": rows.drop(columns=column) for name, rows in frame.groupby(column)}


def federations(data):
    """By name: the sites, the roles of their columns, and the score to report."""
    exams = by_site(data / "exams/exams.csv", "school", "student")
    dialysis = by_site(data / "dialysis/dialysis.csv", "center")
    return {
        "exams": (exams, {"label": "normexam"}, "rmse"),
        "wine": (data / "wine", {"label": "quality", "target": "number"}, "rmse"),
        "dialysis": (dialysis, {"label": "event", "time": "time"}, "c_index"),
        "breast": (
            data / "breast-survival",
            {"label": "E", "time": "T", "split": "part"},
            "c_index",
        ),
    }


def pooled_c_index(federation, job, data):
    """Of the saved model, over the test rows of all regions together."""
    rows = pd.concat(map(pd.read_csv, (data / "breast-survival").glob("*.csv")))
    test = rows[rows["part"] == "test"]
    with tempfile.TemporaryDirectory() as scratch:
        model = federation.download_model(job, Path(scratch, "model.safetensors"))
        risk = fedskew.predict(model, test)["prediction"]
    return concordance_index_censored(test["E"] == 1, test["T"], risk)[0]


def summary(values):
    return f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def main(data):
    print("| Data | Score | Knowing nothing | local | fedavg | auto | auto chose |")
    for name, (sites, roles, score) in federations(data).items():
        with fedskew.LocalFederation(sites, **roles) as federation:
            runs = {
                strategy: [federation.train(strategy=strategy, seed=seed) for seed in SEEDS]
                for strategy in ("local", "fedavg", "auto")
            }
            cells = [summary([getattr(r, score) for r in results]) for results in runs.values()]
            first, chosen = runs["fedavg"][0], ", ".join(r.strategy for r in runs["auto"])
            blind = f"{getattr(first.baseline, score):.3f}"
            print("|", " | ".join([name, score, blind, *cells, chosen]), "|")
            print(f"    too small to score: {', '.join(first.unscored) or 'none'}", flush=True)
            if name == "breast":
                pooled = [pooled_c_index(federation, r.job, data) for r in runs["fedavg"]]
                print(f"    fedavg, pooled rows: {summary(pooled)}, seed 0 {pooled[0]:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
