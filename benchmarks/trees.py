"""Boosted trees beside pooled XGBoost, and what they cost.

    python -m benchmarks.trees DATA [scores|exposure|cost]

DATA holds wine/ and stroke/countries/. `scores` gives both the same training rows and settings,
and scores their answers for the pooled test rows. `exposure` counts the patients who stand alone in
what a site sends. `cost` times the command from launch to exit.
"""

import logging
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.preprocessing import StandardScaler

import fedskew
from benchmarks.launch import one_client, time_command
from fedskew_client.data import federation_task, find_shards
from fedskew_common.stats.trees.histograms import ROWS
from fedskew_common.wire.records import weights_in
from fedskew_server.jobs.train.spec import TrainSpec
from tests.helpers import sites_from
from tests.support import run_in_memory, sites_of

SEEDS = range(3)
RUNS = int(os.environ.get("RUNS", "3"))
DATA = {
    "wine": ("wine", ";", {"label": "quality", "target": "number"}, 6),
    "stroke": ("stroke/countries", ",", {"label": "outcome"}, 4),
}


def against_xgboost(data, name, scratch, seed=0, rounds=100, lr=0.1):
    """RMSE for wine, and AUROC for stroke."""
    folder, separator, roles, depth = DATA[name]
    rng, frames = np.random.default_rng(seed), {}
    for site, path in find_shards(data / folder).items():
        frame = pd.read_csv(path, sep=separator)
        frames[site] = frame.assign(part=np.where(rng.random(len(frame)) < 0.25, "test", "train"))
    rows = pd.concat(frames.values(), ignore_index=True)
    x, y, test = (
        rows.drop(columns=[roles["label"], "part"]),
        rows[roles["label"]],
        rows.part == "test",
    )
    classes = name == "stroke"
    y = y == "poor" if classes else y

    params = {"depth": depth, "bins": 64, "l2": 1, "min_weight": 5, "patience": 0}
    spec = TrainSpec(model="trees", rounds=rounds, lr=lr, params=params)
    outcome = run_in_memory(sites_from(frames, scratch, split="part", **roles), spec)
    outcome.models["model"].save(scratch / "model.safetensors")
    ours = fedskew.predict(scratch, x[test])["p(poor)" if classes else "prediction"]

    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    settings = {"max_depth": depth, "max_bin": 64, "lambda": 1, "min_child_weight": 5, "eta": lr}
    settings |= {"objective": "binary:logistic" if classes else "reg:squarederror", "nthread": 1}
    settings |= {"max_cat_to_onehot": 99}
    fitted, held = (xgboost.DMatrix(x[at], y[at], enable_categorical=True) for at in (~test, test))
    wide = StandardScaler().fit_transform(pd.get_dummies(x))
    line = (LogisticRegression() if classes else LinearRegression()).fit(wide[~test], y[~test])
    site = np.repeat(list(frames), list(map(len, frames.values())))
    alone = np.zeros(test.sum())
    for own in (site == name for name in frames):
        at = own & ~test
        model = xgboost.train(
            settings, xgboost.DMatrix(x[at], y[at], enable_categorical=True), rounds
        )
        alone[own[test]] = model.predict(held)[own[test]]
    answers = {
        "trees": ours,
        "each site alone": alone,
        "xgboost": xgboost.train(settings, fitted, rounds).predict(held),
        "regression": (line.decision_function if classes else line.predict)(wide[test]),
        "nothing": np.full(test.sum(), y[~test].mean()),
    }
    score = roc_auc_score if classes else root_mean_squared_error
    return {model: score(y[test], answer) for model, answer in answers.items()}


def scores(data, scratch):
    for name in DATA:
        runs = pd.DataFrame(against_xgboost(data, name, scratch / f"{name}{s}", s) for s in SEEDS)
        gap = (runs.trees - runs.xgboost).abs().max()
        print(name, runs.mean().round(4).to_dict(), f"largest gap {gap:.4f}", flush=True)


def exposure(data, scratch):
    """What an honest server is sent for the default trees. A node's sibling is not counted."""
    paths = find_shards(data / "stroke/countries")
    task = federation_task(list(paths.values()), "outcome")[0]
    sites, alone, rows = sites_of(paths, scratch, task), {name: set() for name in paths}, {}
    first_cells = {}

    def watch(name, message, context, call_next):
        reply = call_next(message, context)
        if message.metadata.message_type == "query.histograms":
            counts = weights_in(reply.content["sums"])["histograms"][..., ROWS]
            in_node = counts.sum(axis=1) // len(task.columns)
            alone[name] |= {node.tobytes() for node in counts[in_node == 1]}
            rows.setdefault(name, int(in_node[0]))
            first_cells.setdefault(name, int((counts == 1).sum()))
        return reply

    mods = {name: [partial(watch, name)] for name in paths}
    run_in_memory(sites, TrainSpec(model="trees"), mods=mods)
    found = {"rows": rows, "cells of one row, at first": first_cells}
    table = pd.DataFrame(found | {"rows ever alone in a node": {n: len(alone[n]) for n in paths}})
    print(table.T.assign(all=table.sum()).T.to_string(), flush=True)


def cost(data, scratch):
    shards = data / "stroke/countries"
    job = ["train", "--model", "trees", "--param", "patience=0", "--shards", shards]
    job += ["--label", "outcome", "--out", scratch / "out"]
    time_command("100 trees", job, RUNS)
    one_client(shards, scratch, TrainSpec(model="trees", params={"patience": 0}))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {"scores": scores, "exposure": exposure, "cost": cost}
    for part in sys.argv[2:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(sys.argv[1]), Path(folder))
