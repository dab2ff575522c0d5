"""From the point that Newton's method reached to estimates in the columns' own units."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from fedskew_common.models.regression import INTERCEPT
from fedskew_common.models.weights import Weights
from fedskew_common.stats.arrays import Floats, Mask
from fedskew_common.stats.regression.newton import Newton, Point, variances
from fedskew_server.jobs.fit.design import Design
from fedskew_server.jobs.fit.result import Coefficient
from fedskew_server.jobs.protocol import Unfittable

_LARGEST_POWER = 700
"""Of e that a float holds."""


@dataclass(frozen=True)
class Solution:
    design: Design
    newton: Newton
    site_rows: Floats
    """Behind each intercept."""

    @property
    def point(self) -> Point:
        assert self.newton.best
        return self.newton.best

    @property
    def theta(self) -> Floats:
        return self.newton.theta.reshape(self.design.equations, self.design.width)

    @cached_property
    def names(self) -> list[str]:
        """Of the parameters."""
        design = self.design
        terms = design.own_intercepts or [INTERCEPT] * design.intercepts
        terms = terms + [design.candidates[at].name for at in design.slopes]
        return [design.key(number, term) for number in range(design.equations) for term in terms]

    @cached_property
    def is_slope(self) -> Mask:
        return self.design.penalty(1) > 0

    @cached_property
    def contrasts(self) -> Floats:
        """Takes the parameters, which are of scaled numbers, to the columns' own units."""
        design, (means, deviations) = self.design, self.design.units()
        one = np.diag(np.concatenate([np.ones(design.intercepts), 1 / deviations]))
        one[: design.intercepts, design.intercepts :] = -means / deviations
        return np.asarray(np.kron(np.eye(design.equations), one), np.float64)

    @cached_property
    def runaway(self) -> Mask:
        return self.newton.runaway(self.contrasts) & self.newton.free

    @property
    def estimated(self) -> Mask:
        return self.newton.free & ~self.runaway

    @cached_property
    def shares(self) -> Floats:
        """Equations by intercepts: each one's weight in the intercept of a new site."""
        shape, count = self.theta.shape, self.design.intercepts
        finite, held = (m.reshape(shape)[:, :count] for m in (self.estimated, self.newton.free))
        weights = self.site_rows * np.where(finite.any(axis=1, keepdims=True), finite, held)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def largest(self) -> list[str]:
        """The slopes that are furthest from 0."""
        sizes = np.abs(self.newton.theta) * self.is_slope
        order = np.argsort(-sizes, kind="stable")[:3]
        return [self.names[at] for at in order if sizes[at] >= sizes.max() / 3]

    @property
    def parameters(self) -> float:
        """How many were fitted. One that ridge holds back counts for less."""
        return float(np.sum(self.point.inverse * self.point.sums.hessian))


@dataclass(frozen=True)
class Estimates:
    solution: Solution
    spread: Weights
    """The sums that the standard errors need, if the Hessian is not enough."""

    def coefficients(self) -> dict[str, Coefficient]:
        solution, design = self.solution, self.solution.design
        found, own = {}, self._of(solution.contrasts, solution.is_slope)
        for equation, span in enumerate(np.arange(len(own)).reshape(solution.theta.shape)):
            intercepts, slopes = np.split(span, [design.intercepts])
            if solution.estimated[intercepts].any():
                mean = solution.shares[equation] @ solution.contrasts[intercepts]
                found[design.key(equation, INTERCEPT)] = self._of(mean[None], np.zeros(1, bool))[0]
            found |= {solution.names[at]: own[at] for at in slopes if solution.estimated[at]}
        return found

    def site_intercepts(self) -> dict[str, Coefficient]:
        solution = self.solution
        if not solution.design.own_intercepts:
            return {}
        at = np.flatnonzero(solution.estimated & ~solution.is_slope)
        found = self._of(solution.contrasts[at], solution.is_slope[at])
        return dict(zip((solution.names[number] for number in at), found, strict=True))

    @property
    def units(self) -> float:
        """The independent rows or patients that robust errors rest on; 0 for the model's."""
        return float(self.spread["units"][0]) if self.spread else 0

    @property
    def residual_rows(self) -> float:
        return self.solution.design.rows - self.solution.parameters

    @cached_property
    def _covariance(self) -> Floats:
        point, design = self.solution.point, self.solution.design
        if self.residual_rows < 0.5 or self.units == 1:
            raise Unfittable(
                f"{design.rows:,} rows are too few for the standard errors of"
                f" {self.solution.parameters:.0f} coefficients. Name fewer --columns."
            )
        if self.units:
            # The correction for small samples is statsmodels' for clusters. By row, it gives HC1.
            factor = self.units / (self.units - 1) * (design.rows - 1) / self.residual_rows
            return np.asarray(factor * point.inverse @ self.spread["products"] @ point.inverse)
        variance = 2 * point.sums.loss / self.residual_rows if design.family.least_squares else 1
        return variance * point.inverse

    @property
    def _freedom(self) -> float:
        """Of Student's t. Infinite gives the normal distribution."""
        if 0 < self.units < self.solution.design.rows:
            return self.units - 1
        return self.residual_rows if self.solution.design.family.least_squares else math.inf

    def _of(self, contrasts: Floats, is_slope: Mask) -> list[Coefficient]:
        estimates = contrasts @ self.solution.newton.theta
        errors = np.sqrt(variances(contrasts, self._covariance))
        reach = stdtrit(self._freedom, 0.975) * errors
        p_values = 2 * stdtr(self._freedom, -np.abs(estimates) / errors.clip(1e-150))
        ends = np.column_stack([estimates, estimates - reach, estimates + reach])
        has_ratio = is_slope & (np.abs(ends).max(axis=1) < _LARGEST_POWER)
        has_ratio &= self.solution.design.family.ratio is not None
        found = []
        for at, (estimate, low, high) in enumerate(ends):
            ratio, least, most = np.exp(ends[at]) if has_ratio[at] else (None, None, None)
            found.append(
                Coefficient(
                    estimate=estimate,
                    se=errors[at],
                    low=low,
                    high=high,
                    p_value=p_values[at],
                    ratio=ratio,
                    ratio_low=least,
                    ratio_high=most,
                )
            )
        return found
