"""Standard errors where a patient may have several rows."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fedskew_common.stats.arrays import Floats, Integers


def error_of_sum(influence: Floats, groups: Integers | None) -> float:
    """Of an estimate that moves by `influence` for each row. A group's rows count together."""
    if groups is not None:
        influence = np.bincount(np.unique(groups, return_inverse=True)[1], influence).astype(float)
    units = len(influence)
    return math.sqrt(np.square(influence).sum() * units / max(units - 1, 1))


def error_of_mean(values: Floats, groups: Integers | None) -> float:
    return error_of_sum((values - values.mean()) / len(values), groups)


def correlation_of_means(one: Floats, other: Floats, groups: Integers | None) -> float:
    """How the two means of these rows go together from sample to sample; 0 if one cannot vary."""
    errors = error_of_mean(one, groups), error_of_mean(other, groups)
    if not all(errors):
        return 0
    both = error_of_mean(one / errors[0] + other / errors[1], groups)
    return float(np.clip(both**2 / 2 - 1, -1, 1))


def effective_groups(groups: ArrayLike) -> float:
    """How many independent rows these are worth, if the rows of a group all say the same."""
    sizes = np.unique(groups, return_counts=True)[1].astype(np.float64)
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def widening(rows: int, groups: Integers | None) -> float:
    """What lets an error from few patients pass for a known one, out to a z of about 4.

    It is Student's t over the normal there, by Fisher's expansion.
    """
    freedom = max((rows if groups is None else len(np.unique(groups))) - 1, 1)
    return 1 + 4 / freedom + 15 / freedom**2


def agreement_within(values: Floats, groups: Integers) -> float | None:
    """The intraclass correlation, by analysis of variance (Ridout et al., Biometrics 1999).

    It is 0 where a group's rows are as unlike as any others, and 1 where they all say the same.
    None where the rows cannot show it.
    """
    _, member, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rows, count = len(values), len(sizes)
    if not 1 < count < rows or not np.ptp(values):
        return None
    means = np.bincount(member, values) / sizes
    between = sizes @ np.square(means - values.mean()) / (count - 1)
    within = np.square(values - means[member]).sum() / (rows - count)
    size = (rows - np.square(sizes).sum() / rows) / (count - 1)
    return float(np.clip((between - within) / (between + (size - 1) * within), 0, 1))
