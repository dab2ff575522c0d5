"""The common model of `explain` on a site's rows: its gradient, and how it misses."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from fedskew_client.profiling.columns import Described
from fedskew_client.profiling.own_estimates import Fitted, mean_with_error
from fedskew_client.profiling.rows import DescribedRows
from fedskew_common.queries.residuals import CommonModel, Estimate, Misses, Term
from fedskew_common.stats.arrays import Floats, Mask
from fedskew_common.stats.concordance import concordance
from fedskew_common.task.targets.base import Family

# A steeper model would be a threshold, and its sums the counts of a bin that the server chose.
_STEEPEST = 8
_LEAST_ROWS = 10
_PAIRED_ROWS = 500


@dataclass(frozen=True)
class _Input:
    term: Term
    column: Described | None

    def standardised(self) -> NDArray[np.float32] | None:
        if self.column is None or self.term.levels:
            return None
        return (self.column.values - np.float32(self.term.centre)) / np.float32(self.term.scale)

    @cached_property
    def _cells(self) -> dict[int, int]:
        """By the place of each level that the site has named."""
        named = self.column.named if self.column else []
        return {at: named.index(v) + 1 for at, v in enumerate(self.term.levels) if v in named}

    def rows_of_levels(self) -> Iterator[Mask | None]:
        for at in range(len(self.term.levels)):
            yield self.column.cells == self._cells[at] if self.column and at in self._cells else None

    def _design(self, column: Described) -> Floats:
        """Cells x levels. A row of no level is taken for the site's average row."""
        rows = np.array([count or 0 for count in column.distribution.counts], float)
        design = np.zeros((len(rows), self.term.width))
        design[list(self._cells.values()), list(self._cells)] = 1
        of_a_level = design.any(axis=1)
        design[~of_a_level] = rows @ design / max(rows[of_a_level].sum(), 1)
        return design

    def effect(self, coefficients: Floats) -> Floats | float:
        if self.column is None:
            return 0
        if (x := self.standardised()) is not None:
            return np.asarray(x * coefficients[0])
        return np.asarray((self._design(self.column) @ coefficients)[self.column.cells])

    def total(self, residuals: Floats) -> Floats:
        if self.column is None:
            return np.zeros(self.term.width)
        if (x := self.standardised()) is not None:
            return np.array([residuals @ x])
        design = self._design(self.column)
        return np.asarray(np.bincount(self.column.cells, residuals, len(design)) @ design)


class ModelAtSite:
    def __init__(self, model: CommonModel, rows: DescribedRows, family: Family) -> None:
        self._model, self._rows, self._family = model, rows, family
        self._inputs = [_Input(term, rows.columns[term.variable]) for term in model.terms]
        self._label = _Input(model.label, rows.columns[model.label.variable])
        self._ends = list(accumulate(term.width for term in model.terms))

    def outcomes(self) -> Iterator[Fitted | None]:
        """Each with the site's own intercept; None where the outcome does not vary here."""
        ys = self._label.rows_of_levels() if self._model.label.levels else [self._label.standardised()]
        for y, coefficients in zip(ys, self._model.coefficients, strict=True):
            if y is None or y.min() == y.max():
                yield None
                continue
            score = np.zeros(len(y))
            for column, own in self._paired(coefficients):
                score += column.effect(own)
            score *= _STEEPEST / max(score.std(), _STEEPEST)
            yield Fitted.of(self._family, y.astype(float), score, self._exposure, self._rows.groups)

    def gradient(self, fitted: Fitted) -> list[float]:
        residuals = fitted.residuals
        return [-float(total) for column in self._inputs for total in column.total(residuals)]

    def misses(self, fitted: Fitted, coefficients: list[float], intercept: float) -> Misses:
        effects: list[Estimate | None] = []
        risks: list[Estimate | None] = []
        for column, own in self._paired(coefficients):
            if not column.term.levels:
                x = column.standardised()
                effects.append(None if x is None else fitted.own_slope(x.astype(float), own[0]))
                risks.append(None)
                continue
            others = fitted.score - column.effect(own)
            for rows, value in zip(map(_enough, column.rows_of_levels()), own, strict=True):
                effects.append(None if rows is None else fitted.own_level(rows, value))
                risks.append(self._mean(others, rows))
        common = replace(fitted, intercept=intercept)
        prediction, squares = common.means, common.residuals**2
        loss, foreseen = self._loss(common)
        return Misses(
            observed=fitted.y.mean(),
            expected=prediction.mean(),
            intercept=fitted.own_intercept(),
            slope=fitted.own_slope(fitted.score, 1),
            effects=effects,
            risks=risks,
            label_risks=[self._mean(fitted.score, rows) for rows in self._classes()],
            loss=loss,
            powers=tuple(np.mean(prediction**power) for power in (1, 2, 3, 4)),
            weighted_losses=tuple(np.mean(squares * prediction**power) for power in (1, 2)),
            foreseen_loss=foreseen,
        )

    def _classes(self) -> Iterator[Mask | None]:
        """The rows of each outcome. One outcome has the other class before it."""
        for rows in self._label.rows_of_levels():
            if rows is not None and self._model.label.width == 1:
                yield _enough(~rows)
            yield _enough(rows)

    def _loss(self, common: Fitted) -> tuple[Estimate | None, float | None]:
        groups, times = self._rows.groups, self._rows.times
        if times is None:
            return mean_with_error(common.residuals**2, groups), None
        found = concordance(common.y == 1, times, common.score, groups)
        # Gönen and Heller (2005): the chance that the higher of two scores has its event first.
        scores = np.quantile(common.score, (np.arange(_PAIRED_ROWS) + 0.5) / _PAIRED_ROWS)
        foreseen = float(np.mean(1 / (1 + np.exp(np.abs(scores[:, None] - scores)))))
        return (1 - found[0], found[1]) if found and found[1] else None, foreseen

    def _mean(self, values: Floats, rows: Mask | None) -> Estimate | None:
        groups = self._rows.groups
        if rows is None:
            return None
        return mean_with_error(values[rows], None if groups is None else groups[rows])

    def _paired(self, coefficients: list[float]) -> Iterator[tuple[_Input, Floats]]:
        return zip(self._inputs, np.split(np.array(coefficients), self._ends)[:-1], strict=True)

    @cached_property
    def _exposure(self) -> Floats | float:
        """The log of each row's time at risk, on the scale of the Weibull hazard."""
        times = self._rows.times
        if times is None:
            return 0
        shortest = times[times > 0].min(initial=math.inf) / 2 if times.any() else 1
        return np.asarray(self._model.shape * np.log(np.maximum(times, shortest)))


def _enough(rows: Mask | None) -> Mask | None:
    return rows if rows is not None and rows.sum() >= _LEAST_ROWS else None
