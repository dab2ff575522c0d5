"""NIRo-AUC (Gupta and Mitra, ICLR 2024 Tiny Papers): accuracy across degrees of skew."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Auc:
    area: float
    """Under accuracy in percent, against NIRo, by the trapezoid rule."""
    low: float
    high: float

    @property
    def mean(self) -> float:
        """The area over the range covered: areas over different ranges cannot be compared."""
        return self.area / (self.high - self.low)


def niro_auc(niros: Sequence[float], accuracies: Sequence[float]) -> Auc | None:
    """Accuracies are fractions; those at equal NIRo are averaged. None without two NIRos."""
    x, position = np.unique(niros, return_inverse=True)
    if len(x) < 2:
        return None
    y = 100 * np.bincount(position, accuracies) / np.bincount(position)
    return Auc(float(np.trapezoid(y, x)), float(x[0]), float(x[-1]))
