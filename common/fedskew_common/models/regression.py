"""The terms of a regression, from a table's features."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedskew_common.stats.arrays import Floats, Mask
from fedskew_common.stats.scaling import Scaling
from fedskew_common.task.schema import Task

INTERCEPT = "intercept"
BLANK = "(blank)"


@dataclass(frozen=True)
class Candidate:
    """What may become a term."""

    name: str
    kind: Literal["intercept", "number", "category", "blank"]
    column: str | None = None


def narrowed(task: Task, columns: list[str]) -> Task:
    """The task with just these columns, in this order."""
    known = {column.name: column for column in task.columns}
    return task.model_copy(update={"columns": [known[name] for name in columns]})


def feature_spans(task: Task) -> dict[str, range]:
    """Where each column lies among a row's features: the numbers, and then the categories."""
    spans, start = {}, 0
    for column in sorted(task.columns, key=lambda column: column.type != "number"):
        spans[column.name] = range(start, start := start + (len(column.categories) or 1))
    return spans


def blanks(x: NDArray[Any], task: Task) -> Mask:
    """Rows by columns, in the order of the features."""
    numbers = task.numeric_features
    spans = list(feature_spans(task).values())[numbers:]
    unchosen = [~x[:, span.start : span.stop].any(axis=1) for span in spans]
    return np.column_stack([np.isnan(x[:, :numbers]), *unchosen])


def candidates(task: Task) -> list[Candidate]:
    """The intercept, each feature, and for each column that it is blank."""
    known = {column.name: column for column in task.columns}
    found = [Candidate(INTERCEPT, "intercept")]
    for name in feature_spans(task):
        levels = [Candidate(f"{name}={c}", "category", name) for c in known[name].categories]
        found += levels or [Candidate(name, "number", name)]
    return found + [Candidate(f"{name}={BLANK}", "blank", name) for name in feature_spans(task)]


def candidate_values(x: NDArray[Any], task: Task, scaling: Scaling) -> Floats:
    """Rows by candidates. Numbers are scaled, and a blank one is 0, the mean."""
    values = np.column_stack([np.ones(len(x)), x, blanks(x, task)])
    numbers = slice(1, 1 + task.numeric_features)
    values[:, numbers] = np.nan_to_num((values[:, numbers] - scaling.mean) / scaling.std)
    return values
