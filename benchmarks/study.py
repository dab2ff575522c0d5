"""`fedskew study` on real sites, beside pooled models under the same validation.

    python -m benchmarks.study DATA OUT [NAME ...]

DATA holds stroke/countries/, heart-disease/, exams/, dialysis/ and breast-survival/. Each study is
timed from launch to exit, and written to OUT/NAME. One that is there already is only compared.
"""

import json
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import xgboost
from scipy.linalg import qr
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sksurv.metrics import concordance_index_censored

from benchmarks.fit import real_frames
from benchmarks.planted import HOSPITALS
from fedskew.lab.partition.folder import partition
from tests.cluster import FEDSKEW
from tests.helpers import write_tables

HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
ROLES = {
    "stroke": {"label": "outcome"},
    "heart": {"label": "disease"},
    "exams": {"label": "normexam", "ignore": "student"},
    "dialysis": {"label": "event", "time": "time"},
    "breast": {"label": "E", "time": "T", "ignore": "part"},
    "digits": {},
}
# XGBoost's defaults, and settings that suit small tables. The better one counts.
BOOSTERS = [({}, 100), ({"eta": 0.05, "max_depth": 3, "min_child_weight": 5}, 200)]


def frames_of(data, name):
    if name == "breast":
        return {p.stem: pd.read_csv(p) for p in sorted((data / "breast-survival").glob("*.csv"))}
    if name != "heart":
        return real_frames(data, name)
    paths = {site: data / f"heart-disease/processed.{site}.data" for site in HOSPITALS}
    frames = {s: pd.read_csv(p, names=HEART.split(","), na_values="?") for s, p in paths.items()}
    return {
        site: rows.drop(columns="num").assign(disease=np.where(rows.num > 0, "yes", "no"))
        for site, rows in frames.items()
    }


def run(data, name, out):
    """The result, and how long it took."""
    shards, timing = out / f"{name}-sites", out / f"{name}.seconds"
    if not shards.exists():
        if name == "digits":
            partition("digits", shards, clients=10, alpha=0.5)
        else:
            write_tables(frames_of(data, name), shards)
    if not timing.exists():
        flags = [word for role, column in ROLES[name].items() for word in (f"--{role}", column)]
        began = time.perf_counter()
        with (out / f"{name}.log").open("w") as log:
            command = [*FEDSKEW, "study", "--shards", shards, *flags, "--out", out / name]
            subprocess.run(command, check=True, stdout=log, stderr=log)
        timing.write_text(f"{time.perf_counter() - began:.0f}")
    return json.loads((out / name / "study.json").read_text()), timing.read_text()


def by_statsmodels(rows, x, fitted, roles):
    """Blanks count as the mean, with a term of their own."""
    wide = pd.get_dummies(x, dtype=float).join(x.isna().astype(float), rsuffix=" blank")
    wide = wide.fillna(wide[fitted].mean()).fillna(0)
    wide = (wide - wide[fitted].mean()).to_numpy()
    _, triangle, order = qr(wide[fitted], mode="economic", pivoting=True)
    wide, y = wide[:, order[np.abs(triangle.diagonal()) > 1e-6]], rows.y[fitted].to_numpy()
    if "time" in roles:
        times, strata = rows[roles["time"]][fitted].to_numpy(), rows.site[fitted].to_numpy()
        return wide @ sm.PHReg(times, wide[fitted], y, strata=strata, ties="efron").fit().params
    wide = sm.add_constant(wide)
    family = sm.families.Binomial() if rows.y.nunique() == 2 else sm.families.Gaussian()
    return wide @ sm.GLM(y, wide[fitted], family).fit().params


def by_xgboost(settings, trees, rows, x, fitted, roles):
    y, objective = rows.y, "binary:logistic" if rows.y.nunique() == 2 else "reg:squarederror"
    if "time" in roles:
        y, objective = (rows[roles["time"]] + 0.5) * (2 * rows.y - 1), "survival:cox"
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    train, every = (
        xgboost.DMatrix(x[at], y[at], enable_categorical=True) for at in (fitted, x.index >= 0)
    )
    booster = xgboost.train(settings | {"objective": objective, "nthread": 1}, train, trees)
    return booster.predict(every, output_margin=True)


def left_out_score(frames, roles, result, model):
    """By the study's own folds, sites and mean."""
    rows = pd.concat(frames, names=["site"]).reset_index(0).reset_index(drop=True)
    x, label = rows.drop(columns=["site", *roles.values()]), rows[roles["label"]]
    rows["y"] = label if result["score"] == "rmse" else (label == sorted(set(label))[1]).astype(int)
    for fold in chosen_of(result)["validation"]["folds"]:
        left_out = rows.site.isin(fold).to_numpy()
        with warnings.catch_warnings(action="ignore"):
            rows.loc[left_out, "said"] = model(rows, x, ~left_out, roles)[left_out]
    rows = rows[rows.site.isin(result["compared_at"])]
    if result["score"] == "rmse":
        return root_mean_squared_error(rows.y, rows.said)

    def at(site):
        if "time" in roles:
            return concordance_index_censored(site.y == 1, site[roles["time"]], site.said)[0]
        return roc_auc_score(site.y, site.said)

    return sum(len(site) * at(site) for _, site in rows.groupby("site")) / len(rows)


def chosen_of(result):
    return next(one for one in result["candidates"] if one["name"] == result["chosen"])


def pooled_rivals(data, name, result):
    frames, best = frames_of(data, name), min if result["score"] == "rmse" else max
    try:
        line = left_out_score(frames, ROLES[name], result, by_statsmodels)
    except (np.linalg.LinAlgError, ValueError):
        line = np.nan  # It has no finite estimate in some fold.
    boosters = (lambda *given, own=own: by_xgboost(*own, *given) for own in BOOSTERS)
    return line, best(left_out_score(frames, ROLES[name], result, model) for model in boosters)


def main(data, out, names):
    print(
        "| Data | Score | Chosen | Its score | statsmodels | XGBoost | Knowing nothing | Seconds |"
    )
    for name in names or ROLES:
        result, seconds = run(data, name, out)
        rivals = pooled_rivals(data, name, result) if ROLES[name] else (np.nan, np.nan)
        scores = (f"{s:.3f}" for s in (chosen_of(result)["score"], *rivals, result["baseline"]))
        print("|", " | ".join([name, result["score"], result["chosen"], *scores, seconds]), "|")
        gain = result["worth"]["gain"]
        print(
            "    gain over each site alone: {estimate:.3f} ({low:.3f} to {high:.3f})".format(
                **gain
            ),
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
