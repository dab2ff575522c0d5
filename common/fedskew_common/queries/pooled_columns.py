"""A site's profile as numbers that add up, so that a secure job has the pooled columns.

They follow from the profile alone, and so hold no count that it withholds.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from fedskew_common.models.weights import Layout, Tensor, Weights
from fedskew_common.queries.base import Done, JobQuery
from fedskew_common.queries.profiles import (
    EXPLAIN,
    MAX_VARIABLES,
    Distribution,
    Profile,
    Value,
)
from fedskew_common.queries.spread import Spread
from fedskew_common.task.disclosures import PROFILES
from fedskew_common.task.variables import Variable

STEPS = 1024
FIGURES = (
    *("sites", "rows", "present", "total", "squares", "missing", "doubt", "vague"),
    *("inexact_missing", "some_missing", "inexact_mean"),
)
"""Of each variable. The last three count sites."""


class PoolColumns(JobQuery):
    """Returns the array record "sums", whose layout depends on `ranges`."""

    message_type = "query.pooled"
    reply = Done
    discloses = (PROFILES,)
    jobs = (EXPLAIN,)
    summed = "the counts, means, deviations and quartiles of the columns"

    ranges: dict[int, tuple[Value, Value]] = Field({}, max_length=MAX_VARIABLES)
    """By the position of a number. With any, only the rows up to each of its steps are summed."""

    def layout(self, variables: Sequence[Variable]) -> Layout:
        if self.ranges:
            return [Tensor(name="up_to", shape=(len(self.ranges), STEPS + 1), dtype="int64")]
        shapes = dict.fromkeys(FIGURES, len(variables))
        shapes |= {f"{key} {at}": n for at, v in enumerate(variables) for key, n in _cells(v)}
        return [Tensor(name=name, shape=(size,), dtype="float64") for name, size in shapes.items()]

    def tallied(self, profile: Profile, variables: Sequence[Variable]) -> Weights:
        sums = {t.name: np.zeros(t.shape, t.dtype) for t in self.layout(variables)}
        lines = {at: line for line, at in enumerate(self.ranges)}
        for at, (sent, variable) in enumerate(zip(profile.distributions, variables, strict=True)):
            if sent is None:
                continue
            spread = Spread.of(sent, variable, profile.min_cell)
            if at in lines:
                steps = np.linspace(*self.ranges[at], STEPS + 1)
                sums["up_to"][lines[at]] = spread.rows_up_to(steps).round()
            if self.ranges:
                continue
            for name, figure in zip(FIGURES, _figures(sent, spread), strict=True):
                sums[name][at] = figure
            if variable.categories:
                sums[f"counts {at}"][:] = list(spread.named.values())
                sums[f"inexact {at}"][:] = [n is None for n in sent.exact_counts()[1:-1]]
        return sums


def _cells(variable: Variable) -> list[tuple[str, int]]:
    return [(key, len(variable.categories)) for key in ("counts", "inexact") if variable.categories]


def _figures(sent: Distribution, spread: Spread) -> list[float]:
    n = spread.present
    mean, sd = (spread.mean, spread.sd) if n else (0, 0)
    moments = [n, n * mean, (n - 1) * sd**2 + n * mean**2]
    unsure = bool(spread.doubt or (sent.mean is None and sent.runs))
    sites = [sent.exact_counts()[-1] is None, bool(sent.counts[-1]), unsure]
    return [1, spread.rows, *moments, spread.missing, spread.doubt, spread.vague, *sites]
