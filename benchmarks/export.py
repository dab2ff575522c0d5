"""Models of the real data, taken away.

    python -m benchmarks.export DATA

For each, the largest gap between onnxruntime and `predict` over all rows, and the rows that are
flagged. Then the risk by a time, beside Kaplan and Meier's estimate from the pooled rows.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from statsmodels.duration.survfunc import SurvfuncRight

import fedskew
from fedskew_client.data import find_shards
from fedskew_server.jobs.fit.spec import FitSpec
from fedskew_server.jobs.train.spec import TrainSpec
from tests.fedskew.test_export import onnx_inputs
from tests.helpers import sites_from
from tests.support import run_in_memory

SPECS = {
    "regression": FitSpec(),
    "trees": TrainSpec(model="trees", rounds=10),
    "mlp": TrainSpec(rounds=1, epochs=1),
}


def compare(name, frames, spec, folder, roles, **options):
    """Leaves the model in `folder`."""
    model = run_in_memory(sites_from(frames, folder, **roles), spec).models["model"]
    model.save(folder / "model.safetensors")
    rows = pd.concat(frames.values(), ignore_index=True)
    ours = fedskew.predict(folder, rows, flags=True, **options)
    session = onnxruntime.InferenceSession(fedskew.export(folder, folder / "a.onnx", **options))
    theirs = [a for a in session.run(None, onnx_inputs(model, rows)) if a.dtype != object]
    gap = np.abs(np.column_stack(theirs) - ours.select_dtypes("number").to_numpy()).max()
    print(f"{name}: gap {gap:.0e}, {(ours.flag != '').sum()} of {len(rows):,} flagged", flush=True)


def main(data, scratch):
    for name, folder, separator, roles in (
        ("stroke", "stroke/countries", ",", {"label": "outcome"}),
        ("wine", "wine", ";", {"label": "quality", "target": "number"}),
    ):
        frames = {n: pd.read_csv(p, sep=separator) for n, p in find_shards(data / folder).items()}
        for model, spec in SPECS.items():
            compare(f"{name}, {model}", frames, spec, scratch / f"{name}-{model}", roles)

    rows, folder = pd.read_csv(data / "dialysis/dialysis.csv"), scratch / "dialysis"
    frames = {f"centre-{n}": own.drop(columns="center") for n, own in rows.groupby("center")}
    compare("dialysis, Cox", frames, FitSpec(), folder, {"label": "event", "time": "time"}, at=24)
    curve = SurvfuncRight(rows.time, rows.event)
    for months in (1, 6, 12, 24, 36):
        ours = fedskew.predict(folder, rows, at=months).risk.mean()
        pooled = 1 - curve.surv_prob[curve.surv_times <= months][-1]
        print(f"by month {months}: mean risk {ours:.1%}, Kaplan-Meier {pooled:.1%}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
