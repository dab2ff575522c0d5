"""What kind of skew the evidence shows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from fedskew_common.skew.evidence import Matrix
from fedskew_common.skew.metrics import Floats
from fedskew_common.skew.signals import (
    LEVEL,
    Signals,
    balanced_units,
    pooled_concentration,
    score_signal,
    site_concentration,
)

Kind = Literal["label", "quantity", "feature", "outlier"]

UNEQUAL_SIZES = 0.5
"""Sizes count as skewed when their standard deviation is this share of their mean."""
NEARLY_EVEN = 0.05
"""Labels count as even when moving this share of the rows would make them so."""


@dataclass(frozen=True)
class Cause:
    """Why clients differ. None is a cause that the evidence can neither show nor rule out."""

    label: bool | None
    feature: bool | None

    @property
    def kinds(self) -> list[Kind]:
        """What was shown; or both, where it must be one of them."""
        if self.label is None and self.feature is None:
            return ["label", "feature"]
        shown: dict[Kind, bool | None] = {"label": self.label, "feature": self.feature}
        return [kind for kind in shown if shown[kind]]

    @property
    def undecided(self) -> list[Kind]:
        shown: dict[Kind, bool | None] = {"label": self.label, "feature": self.feature}
        return [kind for kind in shown if shown[kind] is None]


def sizes_differ(matrix: Matrix) -> bool:
    return bool(matrix.rows.std() >= UNEQUAL_SIZES * matrix.rows.mean())


def find_cause(matrix: Matrix, signals: Signals) -> Cause:
    """Label shares move accuracy but not balanced accuracy, and only as far as they are uneven."""
    if signals.p_value > LEVEL:
        return Cause(label=False, feature=False)
    pool = signals.accuracy.pool
    reach = _distance_from_even(site_concentration(matrix), matrix.classes)
    slack = np.nan_to_num(reach + np.average(reach[pool], weights=matrix.test_units[pool]), nan=1)
    beyond_labels = score_signal(
        matrix.accuracy, matrix.test_units, matrix.noise_scale, pool, slack
    )
    feature = min(signals.balanced.p_value, beyond_labels.p_value) <= LEVEL
    if signals.labels.p_value <= LEVEL:
        comparable = (signals.balanced.weight[-1, pool] > 0).all()
        return Cause(label=True, feature=True if feature else False if comparable else None)
    if _even(matrix, signals):
        return Cause(label=False, feature=True)
    if feature:
        return Cause(label=None, feature=True)
    if _different_classes(matrix, signals):
        return Cause(label=True, feature=None)
    return Cause(label=None, feature=None)


def _distance_from_even(concentration: Floats | float, classes: int) -> Floats:
    """An upper bound on the share of rows that would have to change class to even the labels."""
    return np.asarray(np.minimum(np.sqrt((classes - 1) * concentration) / 2, 1))


def _even(matrix: Matrix, signals: Signals) -> bool:
    """Whether every client's labels are even, and so the same."""
    pool, classes = signals.accuracy.pool, matrix.classes
    if np.isnan(matrix.concentration[pool]).any():
        return False
    pearson = (classes - 1) * (matrix.all_units * matrix.concentration)[pool].sum()
    by_chance = special.chdtrc((classes - 1) * pool.sum(), pearson) > LEVEL
    distance = _distance_from_even(pooled_concentration(matrix, pool), classes)
    return bool(by_chance or distance <= NEARLY_EVEN)


def _different_classes(matrix: Matrix, signals: Signals) -> bool:
    """Whether equally uneven clients favour different classes."""
    pool = signals.accuracy.pool
    differences = np.abs(matrix.accuracy - matrix.balanced)[:, pool]
    if np.isnan(differences).all():
        return bool(pooled_concentration(matrix, pool) > 0.99)
    if balanced_units(matrix)[pool].all():
        # Every client holds every class, and accuracy moves where balanced accuracy does not.
        moves = [np.abs(s.gap[:-1, pool]).mean() for s in (signals.accuracy, signals.balanced)]
        return bool(moves[0] > 2 * moves[1])
    # The two scores agree when a client's classes are equally common. Uneven clients then lack
    # some of the task's classes, which others hold.
    distance = _distance_from_even(pooled_concentration(matrix, pool), matrix.classes)
    return bool(np.nanmean(differences) < distance / 10)
