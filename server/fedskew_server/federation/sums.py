"""Adding sites' replies as they arrive, in the memory of one."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedskew_common.models.weights import Weights


@dataclass(frozen=True)
class Term:
    """What one site adds to a sum: its arrays, times its weight."""

    arrays: Weights
    weight: float = 1


Terms = Mapping[str, Term]
"""By the name of the sum that each goes into."""


class Sums:
    def __init__(self) -> None:
        self.weights: dict[str, float] = {}
        """By the name of each sum that has a term."""
        self._totals: dict[str, Weights] = {}

    def add(self, terms: Terms) -> None:
        for key, term in terms.items():
            self.weights[key] = self.weights.get(key, 0.0) + term.weight
            totals = self._totals.setdefault(key, {})
            for name, array in term.arrays.items():
                if name not in totals:
                    totals[name] = np.zeros(np.shape(array), np.float64)
                totals[name] += np.multiply(array, term.weight, dtype=np.float64)

    def total(self, key: str = "") -> Weights:
        return self._totals.get(key, {})

    def mean(self, key: str = "") -> Weights:
        return {name: total / self.weights[key] for name, total in self.total(key).items()}
