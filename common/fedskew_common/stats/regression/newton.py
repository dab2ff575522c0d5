"""Newton's method, which halves a step that makes the loss worse.

Its tolerances suit terms that are scaled to a spread of about 1.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedskew_common.stats.arrays import Floats, Mask
from fedskew_common.stats.regression.family import Derivatives

MAX_STEPS = 60

_CONVERGED = 1e-16
"""The squared length of a step, in standard errors."""
_FLAT, _FLAT_STEPS = 1e-5, 3
"""Near a finite optimum, two steps lead from flat to converged. On a slope to infinity none do."""
_COLLINEAR = 1e-10


@dataclass(frozen=True)
class Point:
    theta: Floats
    sums: Derivatives
    """Without the penalty."""
    loss: float
    inverse: Floats
    """Of the penalised Hessian. Its rows and columns for terms that are not free are 0."""
    step: Floats


class Newton:
    """Evaluate the derivatives at `theta` and `take` them, until there is an `ending`."""

    def __init__(self, start: Floats, penalty: Floats, quadratic: bool = False) -> None:
        """The loss gains penalty / 2 times the square of each coefficient."""
        self.theta = start
        self.steps = 0
        self.ending: Literal["converged", "unbounded", "stuck"] | None = None
        self.aliases: dict[int, list[int]] = {}
        """Terms that stay at 0, each with the earlier terms that it is a combination of."""
        self.first: Point | None = None
        self.best: Point | None = None
        self._penalty = penalty
        self._quadratic = quadratic
        self._flat = 0

    @property
    def free(self) -> Mask:
        return ~np.isin(np.arange(len(self.theta)), list(self.aliases))

    def take(self, sums: Derivatives | None) -> None:
        """None says that the derivatives overflowed."""
        self.steps += 1
        if sums and self.first is None:
            self.aliases = aliases_in(sums.hessian + np.diag(self._penalty))
        point, best = self._point(sums) if sums else None, self.best
        if point and (best is None or point.loss <= best.loss + 1e-10 * (1 + abs(best.loss))):
            self._advance(point)
        elif best:
            self.theta = (self.theta + best.theta) / 2
        if not self.ending and (self.best is None or self.steps >= MAX_STEPS):
            self.ending = "stuck"

    def _advance(self, point: Point) -> None:
        gain = -point.step @ (point.sums.gradient + self._penalty * point.theta)
        self._flat = self._flat + 1 if gain < _FLAT else 0
        if (self.first is not None) if self._quadratic else gain < _CONVERGED:
            self.ending = "converged"
        elif self._flat >= _FLAT_STEPS:
            self.ending = "unbounded"
        self.first, self.best = self.first or point, point
        self.theta = point.theta + point.step

    def _point(self, sums: Derivatives) -> Point | None:
        free, hessian = np.ix_(self.free, self.free), sums.hessian + np.diag(self._penalty)
        inverse = np.zeros_like(hessian)
        try:
            root = np.linalg.inv(np.linalg.cholesky(hessian[free]))
        except np.linalg.LinAlgError:
            return None
        inverse[free] = root.T @ root
        step = -inverse @ (sums.gradient + self._penalty * self.theta)
        loss = sums.loss + float(self._penalty @ self.theta**2) / 2
        return Point(self.theta, sums, loss, inverse, step) if np.isfinite(step).all() else None

    def runaway(self, contrasts: Floats) -> Mask:
        """Which of these combinations of the coefficients have no finite estimate."""
        if self.ending != "unbounded" or not (self.first and self.best):
            return np.zeros(len(contrasts), bool)
        before, after = (variances(contrasts, p.inverse) for p in (self.first, self.best))
        moving = np.abs(contrasts @ self.best.step) > 1e-3 * np.sqrt(before)
        return np.asarray(moving & (after > 10 * before) | (after > 1e4 * before))


def variances(contrasts: Floats, covariance: Floats) -> Floats:
    return np.asarray(np.sum(contrasts @ covariance * contrasts, axis=1).clip(0))


def aliases_in(hessian: Floats) -> dict[int, list[int]]:
    """The terms that add nothing to those before them, by a Cholesky factorisation in order."""
    size = len(hessian)
    factor, kept, aliases = np.zeros((size, size)), list[int](), {}
    least = _COLLINEAR * max(hessian.diagonal().max(), 1)
    for term in range(size):
        rest = hessian[term:, term] - factor[term:, :term] @ factor[term, :term]
        if rest[0] > least:
            factor[term:, term] = rest / np.sqrt(rest[0])
            kept.append(term)
        else:
            weights = np.linalg.solve(factor[np.ix_(kept, kept)].T, factor[term, kept])
            aliases[term] = [kept[at] for at in np.flatnonzero(np.abs(weights) > 1e-4)]
    return aliases
