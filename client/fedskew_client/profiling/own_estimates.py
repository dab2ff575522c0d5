"""What a site's rows alone say about one coefficient of a model whose others are given."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedskew_common.queries.residuals import Estimate
from fedskew_common.stats.arrays import Floats, Integers, Mask
from fedskew_common.stats.errors import error_of_mean, error_of_sum, widening
from fedskew_common.task.targets.base import Family

_LARGEST = 30
_STEPS = 25
_RIDGE = 0.05  # Keeps an estimate finite where it separates the classes.
_NOTABLE = 2


def mean_with_error(values: Floats, groups: Integers | None) -> Estimate | None:
    error = max(error_of_mean(values, groups), error_of_mean(values, None))
    error *= widening(len(values), groups)
    return (float(values.mean()), error) if error > 1e-12 else None


@dataclass(frozen=True)
class Fitted:
    """Least squares for a number, logistic for a class, and Poisson for events."""

    family: Family
    y: Floats
    score: Floats
    offset: Floats | float
    groups: Integers | None
    intercept: float = 0

    @classmethod
    def of(
        cls,
        family: Family,
        y: Floats,
        score: Floats,
        offset: Floats | float,
        groups: Integers | None,
    ) -> "Fitted":
        fitted = cls(family, y, score, offset, groups, -float(np.mean(score + offset)))
        for _ in range(4 * _STEPS):
            step = fitted.residuals.sum() / fitted._weights.sum()
            if abs(step) < 1e-9:
                break
            fitted = replace(fitted, intercept=fitted.intercept + fitted._damped(step))
        return fitted

    @cached_property
    def _linear(self) -> Floats:
        linear = self.score + self.offset + self.intercept
        return linear if self.family == "number" else np.clip(linear, -_LARGEST, _LARGEST)

    @cached_property
    def means(self) -> Floats:
        if self.family == "classes":
            return np.asarray(1 / (1 + np.exp(-self._linear)))
        return self._linear if self.family == "number" else np.exp(self._linear)

    @cached_property
    def residuals(self) -> Floats:
        return self.y - self.means

    @cached_property
    def _weights(self) -> Floats:
        if self.family == "classes":
            return self.means * (1 - self.means)
        return np.ones(len(self.y)) if self.family == "number" else self.means

    @cached_property
    def loss(self) -> float:
        if self.family == "number":
            return float(self.residuals @ self.residuals / 2)
        bound = np.logaddexp(0, self._linear) if self.family == "classes" else self.means
        return float(np.sum(bound - self.y * self._linear))

    @cached_property
    def _dispersion(self) -> float:
        return max(2 * self.loss / len(self.y), 1e-12) if self.family == "number" else 1

    def own_intercept(self) -> Estimate:
        ones = np.ones(len(self.y))
        return self.intercept, self._error_of_total(ones, self._dispersion) / self._weights.sum()

    def own_slope(self, x: Floats, common: float) -> Estimate | None:
        if x.min() == x.max():
            return None
        return self._own(x - np.average(x, weights=self._weights), common, self._dispersion, True)

    def own_level(self, rows: Mask, common: float) -> Estimate | None:
        offset = self.offset[rows] if isinstance(self.offset, np.ndarray) else self.offset
        groups = None if self.groups is None else self.groups[rows]
        level = replace(self, y=self.y[rows], score=self.score[rows], offset=offset, groups=groups)
        return level._own(np.ones(len(level.y)), common, self._dispersion, False)

    def _own(self, x: Floats, common: float, dispersion: float, centred: bool) -> Estimate | None:
        """The estimate over its error is the score test, or the likelihood ratio's if that is less.

        One step from the common value will do, unless the test says that this is far from it.
        """
        information, total = float(self._weights @ x**2), float(self.residuals @ x)
        if information < 1e-9:
            return None
        error = self._error_of_total(x, dispersion)
        change, z = total / information, abs(total) / error
        if z < _NOTABLE or self.family == "number":
            return common + change, error / information
        design = np.column_stack([x, np.ones(len(x))] if centred else [x])
        ridge = np.eye(design.shape[1]) * _RIDGE * np.mean(design**2, axis=0)
        moved, own = np.zeros(design.shape[1]), self
        for _ in range(_STEPS):
            curvature = design.T @ (design * own._weights[:, None]) + ridge
            step = np.linalg.solve(curvature, design.T @ own.residuals - ridge @ moved)
            size = float(np.std(design @ step) + abs(np.mean(design @ step)))
            if size < 1e-4:
                break
            moved += step / max(size, 1)
            own = replace(self, score=self.score + design @ moved)
        z = min(z, math.sqrt(2 * max(self.loss - own.loss, 1e-6)))
        return common + float(moved[0]), max(abs(float(moved[0])), 1e-9) / z

    def _error_of_total(self, x: Floats, dispersion: float) -> float:
        """The model's, or the rows' own if that is larger: by patient, and robust to outliers."""
        influence = self.residuals * x
        return widening(len(x), self.groups) * max(
            math.sqrt(dispersion * float(self._weights @ x**2)),
            error_of_sum(influence - influence.mean(), self.groups),
        )

    def _damped(self, step: float) -> float:
        return step if self.family == "number" else min(max(step, -2), 2)
