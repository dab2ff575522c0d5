"""Federations whose true scores are known, to count how often the 95% intervals hold them.

Five sites differ in size, in their patients and in their outcomes, and one fixed model is a little
wrong at each. The truth is the score on a thousand times as many rows.
"""

from collections import defaultdict

import numpy as np
from scipy.special import expit

from fedskew_common.queries.scoring import ScoreModel
from fedskew_common.stats.errors import effective_groups
from fedskew_common.stats.skew.comparison import Sample
from fedskew_common.task.assessment import Focus
from fedskew_common.task.schema import Column, Task
from fedskew_server.federation.sums import Sums, Term
from fedskew_server.jobs.scoring import Scored
from fedskew_server.jobs.scoring.summary import summarise
from fedskew_server.jobs.spec import ScoringSpec

ROWS = {"a": 120, "b": 160, "c": 240, "d": 400, "e": 600}
LEVELS = {"a": 0.5, "b": -0.4, "c": 0.2, "d": -0.2, "e": 0.0}
ROWS_A_PATIENT = 4
KEYS = {
    "two classes": {"classes": ["no", "yes"]},
    "three classes": {"classes": ["a", "b", "c"]},
    "number": {"target": "number"},
    "survival": {"target": "survival"},
}


def draw(kind, rows, level, grouped, rng):
    """Labels, outputs and groups. A patient's rows share most of their marker and of their luck."""
    groups = np.arange(rows) // ROWS_A_PATIENT if grouped else None

    def normal():
        own = rng.normal(size=rows)
        return 0.8 * rng.normal(size=rows)[groups] + 0.6 * own if grouped else own

    marker, luck = normal() + level / 2, normal()
    if kind == "number":
        return marker + level + luck, 0.9 * marker[:, None], groups
    if kind == "survival":
        time, end = rng.exponential(np.exp(-marker - luck / 2 - level)), rng.exponential(2, rows)
        return np.column_stack([time < end, np.minimum(time, end)]), marker[:, None], groups
    if kind == "three classes":
        y = np.digitize(marker + level + luck, [-0.5, 0.9])
        return y, np.column_stack([-marker - 0.4, np.zeros(rows), marker - 0.7]), groups
    y = (rng.random(rows) < expit(1.5 * marker + level - 0.5 + 1.5 * luck)).astype(np.int64)
    return y, np.column_stack([np.zeros(rows), 1.3 * marker - 0.3]), groups


def truth(target, kind, grouped, times):
    rng = np.random.default_rng(1)
    drawn = {s: draw(kind, times * rows, LEVELS[s], grouped, rng)[:2] for s, rows in ROWS.items()}
    sites = {s: target.assess(*rows, None, None, Focus()) for s, rows in drawn.items()}
    pooled = target.pooled(sites.values())
    if sites["a"].cells:
        y, outputs = (np.concatenate(part) for part in zip(*drawn.values(), strict=True))
        whole = target.assess(y, outputs, None, None, Focus())
        pooled |= whole.model_extra | {"pooled_auroc": whole.auroc}
    return pooled, sites


def coverage(kind, grouped, federations, details=True, times=1000):
    """For each score, the share of intervals that hold the truth: over all sites, and by site."""
    target = Task(kind="table", columns=[Column(name="x")], **KEYS[kind]).labels
    pooled, by_site = truth(target, kind, grouped, times)
    rng, top, each = np.random.default_rng(0), defaultdict(list), defaultdict(list)
    focus = Focus(min_cell=5) if details else None
    for _ in range(federations):
        sites, samples, sums = {}, {}, Sums()
        for name, rows in ROWS.items():
            y, outputs, groups = draw(kind, rows, LEVELS[name], grouped, rng)
            units = effective_groups(groups) if grouped else rows
            sites[name] = target.assess(y, outputs, groups, None, focus)
            samples[name] = Sample(name, rows, rows, units, target.concentration(y))
            sites[name] = sites[name].model_copy(update={"units": float(units)})
            sums.add({"": Term(ScoreModel.model_construct().terms(sites[name]))})
        found = summarise(target, samples, Scored(sites, sums.total()), ScoringSpec())
        for score, interval in found.intervals.items():
            top[score].append(interval.low <= pooled[score] <= interval.high)
        for name, intervals in found.intervals_by_client.items():
            for score, interval in intervals.items():
                each[score].append(interval.low <= getattr(by_site[name], score) <= interval.high)
    return tuple({score: np.mean(held) for score, held in of.items()} for of in (top, each))
