"""How a column's values lie at a site, as far as its profile tells."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fedskew_common.queries.profiles import Distribution
from fedskew_common.stats.arrays import Floats
from fedskew_common.task.variables import Variable

FEW_VAGUE = 0.03
"""The share of vague rows up to which a mean or a share is shown."""


@dataclass(frozen=True)
class Spread:
    """Rows are estimates where the site withheld a count. A category's value is its position."""

    named: dict[float, float]
    """The rows of each value that the site named."""
    runs: Floats
    run_rows: Floats
    missing: float
    rows: float
    """All of the site's, also the few whose values it does not describe."""
    doubt: float
    """How many rows may lie in another cell than is assumed here."""
    inflation: float
    moments: tuple[float, float] | None
    """The mean and deviation, if the site sent them."""
    vague: float
    """How many rows may count in `mean` with a value that is not theirs."""

    @classmethod
    def of(cls, sent: Distribution, variable: Variable, min_cell: int) -> "Spread":
        withheld = sent.counts.count(None)
        rows = np.array([count or 0 for count in sent.counts], float)
        holder = rows.nonzero()[0][0]
        few = min(min_cell / 2, rows[holder] / (withheld + 1))
        rows[holder] -= few * withheld
        rows[[count is None for count in sent.counts]] = few
        values = list(map(float, range(len(variable.categories)))) or sent.values
        moments = None if sent.mean is None or sent.sd is None else (sent.mean, sent.sd)
        return cls(
            named=dict(zip(values, rows[1:-1].tolist(), strict=True)),
            runs=np.array(sent.runs),
            run_rows=np.full(len(sent.runs), rows[0] / max(len(sent.runs), 1)),
            missing=rows[-1],
            rows=rows.sum(),
            doubt=few * withheld,
            inflation=sent.inflation,
            moments=moments,
            vague=0 if moments else few * withheld + rows[0] * bool(sent.runs),
        )

    @classmethod
    def pooled(cls, spreads: Sequence["Spread"]) -> "Spread":
        named: dict[float, float] = {}
        for spread in spreads:
            for value, rows in spread.named.items():
                named[value] = named.get(value, 0) + rows
        held = [spread for spread in spreads if spread.present]
        moments = None
        if held:
            n, means, sds = np.array([(s.present, s.mean, s.sd) for s in held]).T
            mean = float(np.average(means, weights=n))
            squares = (n - 1) @ sds**2 + n @ (means - mean) ** 2
            moments = mean, math.sqrt(max(squares, 0) / max(n.sum() - 1, 1))
        return cls(
            named=named,
            runs=np.concatenate([[], *(spread.runs for spread in spreads)]),
            run_rows=np.concatenate([[], *(spread.run_rows for spread in spreads)]),
            missing=sum(spread.missing for spread in spreads),
            rows=sum(spread.rows for spread in spreads),
            doubt=sum(spread.doubt for spread in spreads),
            inflation=max((spread.inflation for spread in spreads), default=1),
            moments=moments,
            vague=sum(spread.vague for spread in spreads),
        )

    def without(self, values: Iterable[float]) -> "Spread":
        if not (gone := self.named.keys() & set(values)):
            return self
        named = {value: rows for value, rows in self.named.items() if value not in gone}
        return replace(self, named=named, moments=None)

    @cached_property
    def present(self) -> float:
        return float(sum(self.named.values()) + self.run_rows.sum())

    @property
    def clear(self) -> bool:
        """Whether its mean or its shares are known well enough to be shown."""
        return self.present > 0 and self.vague <= FEW_VAGUE * self.present

    @cached_property
    def points(self) -> tuple[Floats, Floats, Floats]:
        """In order: each value, its rows, and whether they all have just that value."""
        values = np.array([*self.named, *self.runs])
        rows = np.array([*self.named.values(), *self.run_rows])
        order = np.argsort(values, kind="stable")
        order = order[rows[order] > 0]
        return values[order], rows[order], (order < len(self.named)).astype(float)

    @cached_property
    def mean(self) -> float:
        values, rows, _ = self.points
        return self.moments[0] if self.moments else float(np.average(values, weights=rows))

    @cached_property
    def sd(self) -> float:
        if self.moments:
            return self.moments[1]
        values, rows, _ = self.points
        squares = rows @ (values - self.mean) ** 2 if len(values) > 1 else 0
        return math.sqrt(squares / max(self.present - 1, 1))

    def quantiles(self, shares: ArrayLike) -> Floats:
        values, rows, exact = self.points
        middle = np.cumsum(rows) - rows / 2
        ends = np.column_stack([middle - exact * rows / 2, middle + exact * rows / 2]).ravel()
        return np.asarray(np.interp(np.multiply(shares, self.present), ends, np.repeat(values, 2)))

    def rows_up_to(self, limits: Floats) -> Floats:
        values, rows, _ = self.points
        return np.cumsum([0.0, *rows])[np.searchsorted(values, limits, "right")]
