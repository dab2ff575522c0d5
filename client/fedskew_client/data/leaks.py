"""Columns that would flatter a model, as they are not known when it has to predict."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedskew_client.data.tables import SIDES
from fedskew_common.base.text import fold
from fedskew_common.stats.arrays import Integers

ENOUGH_ROWS = 20
"""Fewer say little about what a column is."""

_TIME_NAME = re.compile(
    r"t|tte|(.*[\W_])?(fu|surv|event)?(time|follow[\W_]?up|duration|survival|days|weeks|months)"
    r"([\W_].*)?|(os|pfs|dfs|rfs|fu)([\W_].*)?"
)
_EVENT_NAME = re.compile(r"e|(.*[\W_])?(event|died|dead|death|status|censor\w*|relapse)([\W_].*)?")
_EARLY = 0.85
_SAMPLE = 50_000


def doubts_about(
    column: Mapping[str, Any], values: NDArray[Any], outcomes: Integers, roles: Mapping[str, str]
) -> list[str]:
    """`column` is its entry in the task, and `roles` are the columns that the user named."""
    every = len(values) // _SAMPLE + 1
    values, outcomes = values[::every], outcomes[::every]
    name, categories = column["name"], {fold(name) for name in column.get("categories", [])}
    if len(categories) > 1 and categories <= SIDES.keys():
        return [f"Column {name!r} looks like a split into train and test. Name it with --split."]
    if not categories and _like_follow_up(fold(name), values, outcomes, fold(roles["label"])):
        remedy = "Ignore it (--ignore)" if "time" in roles else "Name it with --time, or ignore it,"
        return [
            f"Column {name!r} looks like a follow-up time, which would give the outcome away. "
            f"{remedy} unless it is known at the start."
        ]
    if _gives_away(values, outcomes):
        return [
            f"Column {name!r} all but gives the label away. "
            "Ignore it (--ignore) unless it is known before the label is."
        ]
    return []


def _like_follow_up(name: str, values: NDArray[Any], outcomes: Integers, label: str) -> bool:
    """By its name; or as the label is named like an event, and one outcome comes far earlier."""
    if not (_TIME_NAME.fullmatch(name) or _EVENT_NAME.fullmatch(label)):
        return False
    known = ~np.isnan(values)
    times, kinds = values[known], np.unique(outcomes[known], return_inverse=True)[1]
    if kinds.max(initial=0) != 1 or times.min() < 0 or len(np.unique(times)) < 5:
        return False
    if _TIME_NAME.fullmatch(name):
        return True
    ranks = pd.Series(times).rank(pct=True).to_numpy()
    ordered = 0.5 + abs(ranks[kinds == 1].mean() - ranks[kinds == 0].mean())
    return bool(len(times) >= ENOUGH_ROWS and ordered > _EARLY)


def _gives_away(values: NDArray[Any], y: Integers) -> bool:
    """Whether the column alone is wrong at most a fiftieth as often as the commonest class."""
    baseline = len(y) - np.bincount(y).max()
    if len(y) < ENOUGH_ROWS or baseline < 5:
        return False
    seen, codes = np.unique(values, return_inverse=True)
    if len(seen) <= len(y) / 5:
        pairs, rows = np.unique(codes * (y.max() + 1) + y, return_counts=True)
        commonest = np.zeros(len(seen), np.int64)
        np.maximum.at(commonest, pairs // (y.max() + 1), rows)
        mistakes = len(y) - commonest.sum()
    else:
        # With many values, see whether thresholds part the classes. Ties must not sort by class.
        shuffled = np.random.default_rng(0).permutation(len(y))
        order = shuffled[np.argsort(codes[shuffled])]
        mistakes = (np.count_nonzero(np.diff(y[order])) - len(np.unique(y)) + 1) / 2
    return bool(mistakes <= baseline / 50)
