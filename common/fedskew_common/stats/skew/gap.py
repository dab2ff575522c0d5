"""How far apart the clients' true scores can be, and so whether they may be called alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy

from fedskew_common.stats.arrays import Floats, Mask
from fedskew_common.stats.skew.comparison import Comparison

Verdict = Literal["differ", "alike", "undecided"]

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Gap:
    """A model's best score less its worst over some clients, as the median over the models."""

    bound: float | None
    """The true gap is under this. None if no model that learned something met all those clients."""
    margin: float

    def verdict(self, differ: bool) -> Verdict:
        return "differ" if differ else "alike" if self.small else "undecided"

    @property
    def small(self) -> bool:
        return self.bound is not None and self.bound < self.margin


def verdict_of(stored: Mapping[str, Any]) -> str:
    """Of a result or an event. 0.1.0 stored none, and never showed that clients are alike."""
    return str(stored.get("verdict") or ("differ" if stored.get("skewed") else "undecided"))


def gap_among(matrix: Comparison, clients: Mask, margin: float) -> Gap:
    """A model that learned nothing scores the same everywhere, so it has no say."""
    values, errors = (array[:, clients] for array in matrix.best_estimates())
    usable = ~matrix.learned_nothing() & ~np.isnan(values).any(axis=1)
    # An odd client's model fails at all the others, which does not show that they are alike.
    usable &= ~matrix.home[:, ~clients].any(axis=1)
    if not usable.any() or clients.sum() < 2:
        return Gap(None, margin)
    bounds = list(map(_upper_bound, values[usable], errors[usable]))
    return Gap(min(float(np.median(bounds)), matrix.ceiling), margin)


def _upper_bound(values: Floats, errors: Floats) -> float:
    """The highest of all pairs' bounds.

    Only the truly widest pair's has to hold, so the number of pairs needs no correction (Berger,
    Technometrics 1982).
    """
    reach = scipy.special.ndtri(CONFIDENCE) * np.hypot.outer(errors, errors)
    bounds = np.subtract.outer(values, values) + reach
    np.fill_diagonal(bounds, 0)
    return float(bounds.max())
