"""Asking many times over whether a site differs from the others, with few false discoveries."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import erfc, xlogy

from fedskew_common.queries.residuals import Estimate
from fedskew_common.stats.arrays import Floats, Mask
from fedskew_server.jobs.explain.result import Finding

FALSE_DISCOVERIES = 0.01
SMALLEST = 0.1
"""The standardised difference below which a difference is usually called negligible."""

Comparison = Callable[[Mask], tuple[Floats, Floats]]
"""Each site against the others of the mask: p-values and sizes, as sites x aspects."""


@dataclass(frozen=True)
class Standing:
    """The sites that differ, the furthest first, and the aspect in which that one does."""

    sites: list[str]
    aspect: int
    size: float
    p_value: float


@dataclass(frozen=True)
class Question:
    sites: list[str]
    compare: Comparison
    finding: Callable[[Standing], Finding]

    @cached_property
    def p_value(self) -> float:
        return min(float(self._tests(np.ones(len(self.sites), bool))[0].min()), 1)

    def standing(self, cutoff: float) -> Standing:
        """Sites are taken out one by one, as one that is far off makes all others seem so."""
        left, named = np.ones(len(self.sites), bool), []
        while left.sum() > 1:
            p_values, sizes = self._tests(left)
            if not (p_values <= cutoff).any():
                break
            site, aspect = divmod(
                int(np.where(p_values <= cutoff, sizes, 0).argmax()), sizes.shape[1]
            )
            named.append((self.sites[site], aspect, float(sizes[site, aspect])))
            left[site] = False
        sites = self.sites if len(self.sites) == 2 else [site for site, _, _ in named]
        return Standing(sites, *named[0][1:], self.p_value)

    def _tests(self, among: Mask) -> tuple[Floats, Floats]:
        with np.errstate(all="ignore"):
            p_values, sizes = self.compare(among)
        counts = among[:, None] & np.isfinite(p_values) & np.isfinite(sizes)
        return np.where(counts & (sizes >= SMALLEST), p_values * counts.sum(), np.inf), sizes


def discoveries(questions: Sequence[Question]) -> list[Finding]:
    """Benjamini and Hochberg's, over all questions together."""
    questions = [question for question in questions if len(question.sites) > 1]
    p_values = np.sort([question.p_value for question in questions])
    limits = FALSE_DISCOVERIES * np.arange(1, len(questions) + 1) / max(len(questions), 1)
    cutoff = limits[p_values <= limits].max(initial=-1)
    return [q.finding(q.standing(cutoff)) for q in questions if q.p_value <= cutoff]


def side_by_side(*comparisons: Comparison) -> Comparison:
    def compare(among: Mask) -> tuple[Floats, Floats]:
        p_values, sizes = zip(*(one(among) for one in comparisons), strict=True)
        return np.hstack(p_values), np.hstack(sizes)

    return compare


def of_shares(counts: Floats, rows: Floats, doubt: Floats, inflation: Floats) -> Comparison:
    """`counts` are sites x aspects, and may be out by `doubt` rows. The size is Cohen's h."""
    rows, doubt = rows[:, None], doubt[:, None]
    # One site's few patients say little about how much a patient's rows agree.
    inflation = np.maximum(inflation, np.median(inflation))[:, None]

    def compare(among: Mask) -> tuple[Floats, Floats]:
        rest = rows[among].sum() - rows
        own, others = counts / rows, ((counts[among].sum(axis=0) - counts) / rest).clip(0, 1)
        # Each side is moved toward the other, as far as its withheld rows could take it.
        theirs = (doubt[among].sum() - doubt) / rest
        others = others + np.clip(own - others, -theirs, theirs)
        own = own + np.clip(others - own, -doubt / rows, doubt / rows)
        sizes = 2 * np.abs(np.arcsin(np.sqrt(own.clip(0, 1))) - np.arcsin(np.sqrt(others)))
        return _likelihood_ratio(own, rows / inflation, others, rest / inflation), sizes

    return compare


def of_estimates(values: Floats, errors: Floats, units: Floats | float) -> Comparison:
    """Both are sites x aspects, and NaN where a site has none. A size is a gap over its unit."""

    def compare(among: Mask) -> tuple[Floats, Floats]:
        others, their_errors = rest_of(values, errors, among)
        gaps = np.abs(values - others)
        return erfc(gaps / np.hypot(errors, their_errors) / math.sqrt(2)), gaps / units

    return compare


def rest_of(values: Floats, errors: Floats, among: Mask) -> tuple[Floats, Floats]:
    """For each site, the other sites' estimates pooled by their precision, with its error."""
    weights = np.nan_to_num(errors**-2.0) * among[:, None]
    terms = np.nan_to_num(weights * values)
    rest = (1 - np.eye(len(among))) @ weights
    with np.errstate(divide="ignore", invalid="ignore"):
        return (1 - np.eye(len(among))) @ terms / rest, rest**-0.5


def as_arrays(estimates: Sequence[Sequence[Estimate | None]]) -> tuple[Floats, Floats]:
    both = np.array([[found or (np.nan, np.nan) for found in site] for site in estimates], float)
    return both[..., 0], both[..., 1]


def contrast(one: Estimate | None, other: Estimate | None) -> Estimate | None:
    return (one[0] - other[0], math.hypot(one[1], other[1])) if one and other else None


def two_shares(
    count: float, rows: float, other: float, other_rows: float, inflation: float
) -> float:
    arrays = np.array([count / rows, rows / inflation, other / other_rows, other_rows / inflation])
    return float(_likelihood_ratio(*arrays))


def _likelihood_ratio(share: Floats, rows: Floats, other: Floats, other_rows: Floats) -> Floats:
    """The p-value of the G test, which holds further into the tail than Pearson's."""

    def fit(p: Floats, n: Floats) -> Floats:
        return np.asarray(n * (xlogy(p, p) + xlogy(1 - p, 1 - p)))

    both = ((share * rows + other * other_rows) / (rows + other_rows)).clip(0, 1)
    gain = fit(share.clip(0, 1), rows) + fit(other, other_rows) - fit(both, rows + other_rows)
    return np.asarray(erfc(np.sqrt(np.maximum(gain, 0))))
