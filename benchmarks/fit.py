"""`fit` beside pooled statsmodels, how often its intervals hold the truth, and what it costs.

    python -m benchmarks.fit DATA [agreement|coverage|verdicts|cost]

DATA holds stroke/countries/, exams/ and dialysis/. `cost` times commands from launch to exit.
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

from benchmarks.launch import one_client, time_command
from fedskew_client.app import SiteApp
from fedskew_client.data import find_shards
from fedskew_client.guard.policy import ALL, Policy
from fedskew_client.queries import responders
from fedskew_common.queries.introduction import Abilities
from fedskew_common.queries.regression import RegressionQuery
from fedskew_common.task.schema import Column, Task
from fedskew_server.federation.calls import Answer
from fedskew_server.federation.federation import Federation
from fedskew_server.grid.fleet import FlowerFleet
from fedskew_server.grid.memory import MemoryGrid
from fedskew_server.jobs.fit.protocol import fit
from fedskew_server.jobs.fit.spec import FitSpec
from fedskew_server.jobs.protocol import Assignment, run_to_end
from tests.helpers import sites_from
from tests.support import run_apps, sites_of

LOCAL = Policy(allow=[ALL], min_rows_per_term=0)
"""As in a local federation."""
RUNS = 5
STROKE = ["AGE", "RSBP", "RDELAY", "SEX", "RCONSC", "STYPE"]
REAL = {
    "stroke": ({"label": "outcome"}, STROKE, "logistic"),
    "exams": ({"label": "normexam"}, ["standLRT", "sex"], "linear"),
    "dialysis": ({"label": "event", "time": "time"}, ["age", "begin", "disease"], "cox"),
}


def fitted(sites, policy=LOCAL, mods=None, **settings):
    how = {key: settings.pop(key) for key in ("on_event", "checkpoint") if key in settings}
    apps = [SiteApp(site, (mods or {}).get(site.name, ()), policy) for site in sites]
    return run_apps(apps, FitSpec(**{"wait": 0} | settings), **how)


def real_frames(data, name):
    if name == "stroke":
        return {site: pd.read_csv(p) for site, p in find_shards(data / "stroke/countries").items()}
    rows = pd.read_csv(data / name / f"{name}.csv")
    site = "school" if name == "exams" else "center"
    return {f"{site}-{key}": own.drop(columns=site) for key, own in rows.groupby(site)}


def pooled_fit(frames, family, columns, label, time=None, by_site=False, clusters=None):
    """statsmodels' estimates and standard errors by term. `clusters` is a column."""
    rows = pd.concat(frames, names=["site"]).reset_index(0).dropna(subset=columns)
    x = pd.get_dummies(rows[columns], prefix_sep="=", drop_first=True, dtype=float).astype(float)
    groups = None if clusters is None else pd.factorize(rows[clusters])[0]
    if family == "cox":
        model = sm.PHReg(rows[time], x, rows[label], strata=rows.site.to_numpy(), ties="efron")
        found = model.fit(groups=groups)
        return pd.DataFrame({"estimate": found.params, "se": found.bse}, x.columns)
    own = pd.get_dummies(rows.site, dtype=float) if by_site else {"intercept": 1.0}
    x, y = x.assign(**own), rows[label]
    how = {} if groups is None else {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    if family == "linear":
        found = sm.OLS(y, x).fit(**how)
    elif family == "poisson":
        found = sm.Poisson(y, x).fit(disp=False, **how)
    else:
        codes, classes = pd.factorize(y, sort=True)
        found = (sm.MNLogit if len(classes) > 2 else sm.Logit)(codes, x).fit(disp=False, **how)
        if len(classes) > 2:
            terms = [f"{name}: {term}" for name in classes[1:] for term in x]
            columns = {"estimate": found.params, "se": found.bse}
            return pd.DataFrame({k: np.ravel(v, "F") for k, v in columns.items()}, terms)
    return pd.DataFrame({"estimate": found.params, "se": found.bse})


def gap(result, reference):
    """The largest difference in any of the reference's estimates and standard errors."""
    ours = result.coefficients | result.site_intercepts
    return max(
        max(abs(ours[term].estimate - row.estimate), abs(ours[term].se - row.se))
        for term, row in reference.iterrows()
    )


def against_statsmodels(data, name, scratch):
    roles, columns, family = REAL[name]
    frames = real_frames(data, name)
    result = fitted(sites_from(frames, scratch, **roles), columns=columns).result
    return result, gap(result, pooled_fit(frames, family, columns, **roles))


def agreement(data, scratch):
    for name in REAL:
        result, largest = against_statsmodels(data, name, scratch / name)
        sizes = f"{result.rows} rows, {len(result.by_client)} sites, {result.steps} steps"
        print(f"{name}: {sizes}, largest gap {largest:.1e}", flush=True)


TRUTH = {"marker": 0.5, "treated": -0.4}
SCENARIOS = {
    "linear": ("number", {}),
    "logistic": ("class", {}),
    "logistic, sites' own intercepts": ("class", {"by_site": True}),
    "poisson": ("number", {"family": "poisson"}),
    "cox, with ties": ("survival", {}),
    "linear, uneven spread, robust": ("number", {"standard_errors": "robust"}),
    "linear, four rows a patient, clustered": ("number", {}),
    "linear, four rows a patient, taken as independent": ("number", {"standard_errors": "model"}),
}


def simulated_site(scenario, rng):
    """Sites differ in size, in their patients and in how many they treat."""
    each = 4 if "patient" in scenario else 1
    patient = np.arange(rng.integers(60, 400) // each).repeat(each)
    marker = rng.normal(rng.normal(0, 0.5), 1, patient[-1] + 1)[patient]
    treated = (rng.random(patient[-1] + 1) < rng.uniform(0.2, 0.8))[patient]
    linear = TRUTH["marker"] * marker + TRUTH["treated"] * treated
    linear += rng.normal(0, 0.7) * ("own" in scenario or "cox" in scenario)
    if "logistic" in scenario:
        y = (rng.random(len(linear)) < expit(linear)).astype(int)
    elif "poisson" in scenario:
        y = rng.poisson(np.exp(linear))
    elif "cox" in scenario:
        days, end = rng.exponential(50 * np.exp(-linear)), rng.integers(1, 150, len(linear))
        y = np.column_stack([days <= end, np.ceil(np.minimum(days, end))])
    else:
        y = linear + rng.normal(0, np.exp(marker / 2) if "uneven" in scenario else 1, len(linear))
        y += rng.normal(size=patient[-1] + 1)[patient] * (each > 1)
    return {"x": np.column_stack([marker, treated]), "y": y, "groups": patient}


class Unwrapped(Federation):
    """Calls the sites' code for a regression's sums, as messages would take most of the time."""

    def __init__(self, sites, spec):
        super().__init__(FlowerFleet(MemoryGrid([SiteApp(s, (), LOCAL) for s in sites])), spec)
        self._sites, self._responders = {site.name: site for site in sites}, responders()

    def ask(self, calls, least=None, **how):
        if not all(isinstance(call.request, RegressionQuery) for call in calls.values()):
            yield from super().ask(calls, least, **how)
            return
        for name, call in calls.items():
            kind = self._responders[call.request.message_type]
            responder = kind(self._sites[name], LOCAL, Abilities())
            yield Answer(name, *responder.answer(call.request, call.arrays), 0, 0, "")


def covered(scenario, scratch, federations=1000):
    """For each slope, the share of federations of three sites whose interval holds the truth."""
    target, settings = SCENARIOS[scenario]
    labels = {"classes": ["0", "1"]} if target == "class" else {"target": target}
    task = Task(kind="table", columns=[Column(name=name) for name in TRUTH], **labels)
    paths, spec = {name: scratch / f"{name}.npz" for name in "abc"}, FitSpec(**settings)
    federation, hits = Unwrapped(sites_of(paths, scratch, task), spec), Counter()
    for number in range(federations):
        rng = np.random.default_rng([list(SCENARIOS).index(scenario), number])
        for path in paths.values():
            np.savez(path, **simulated_site(scenario, rng))
            os.utime(path, (number, number))  # So that the site sees a change, however quick.
        found = run_to_end(fit(federation, spec, Assignment("job"))).result.coefficients
        hits.update(term for term in TRUTH if found[term].low <= TRUTH[term] <= found[term].high)
    return {term: hits[term] / federations for term in TRUTH}


def coverage(data, scratch):
    for scenario in SCENARIOS:
        print(scenario, covered(scenario, scratch), flush=True)


def verdicts(data, scratch):
    """The stroke rows dealt at random to five sites, where the model should travel."""
    rows, found = pd.concat(real_frames(data, "stroke").values())[[*STROKE, "outcome"]], Counter()
    for seed in range(10):
        owners = np.random.default_rng(seed).integers(5, size=len(rows))
        frames = {f"site-{owner}": own for owner, own in rows.groupby(owners)}
        sites = sites_from(frames, scratch / str(seed), label="outcome")
        found[fitted(sites, validate="sites").result.validation.summary.verdict] += 1
    print(dict(found))


def cost(data, scratch):
    shards = data / "stroke/countries"
    job = ["fit", "--shards", shards, "--label", "outcome", "--columns", ",".join(STROKE)]
    job += ["--out", scratch / "out"]
    time_command("fit", job, RUNS)
    time_command("with --validate sites", [*job, "--validate", "sites"], RUNS)
    one_client(shards, scratch, FitSpec())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (agreement, coverage, verdicts, cost)}
    for part in sys.argv[2:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(sys.argv[1]), Path(folder))
