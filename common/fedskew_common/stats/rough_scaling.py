"""Scaling from sums that can bear noise, since no row adds more than 1 to any of them.

Counts by power of two find each column's range (after Wilson et al., 2020). Its moments within
that range then give its mean and deviation.
"""

from collections.abc import Sequence

import numpy as np

from fedskew_common.stats.arrays import Floats
from fedskew_common.stats.scaling import Scaling

Range = tuple[float, float]

_POWERS = 2.0 ** np.arange(-20, 45)
_EDGES = np.concatenate([-_POWERS[::-1], _POWERS])
BINS = len(_EDGES) - 1
MOMENTS = 3
_STANDS_OUT = 5
"""Deviations of the noise. An empty bin reaches that once in 3 million times."""


def magnitudes(values: Floats, weights: Floats) -> Floats:
    """One column's weighted rows in each bin."""
    known = np.isfinite(values)
    bins = (np.searchsorted(_EDGES, values[known]) - 1).clip(0, BINS - 1)
    return np.bincount(bins, weights[known], BINS).astype(np.float64)


def range_from(counts: Floats, deviation: float) -> Range | None:
    """That of the bins which stand out from the noise. Zeros alone give no scale."""
    full = np.flatnonzero(counts > _STANDS_OUT * deviation)
    if not (full != BINS // 2).any():
        return None
    return float(_EDGES[full[0]]), float(_EDGES[full[-1] + 1])


def moments(values: Floats, weights: Floats, within: Range) -> Floats:
    """One column's weighted sums of 1, z and 2z^2 - 1, where z goes from -1 to 1 over the range."""
    known, (low, high) = np.isfinite(values), within
    z = 2 * (values[known].clip(low, high) - low) / (high - low) - 1
    return np.array([(weights[known] * term).sum() for term in (1, z, 2 * z**2 - 1)])


def scaling_from(sums: Floats, ranges: Sequence[Range], deviation: float) -> Scaling:
    """The fewer the values beside the noise, the more it goes by the ranges alone."""
    low, high = np.array(ranges).T
    count = np.maximum(sums[:, 0], _STANDS_OUT * deviation)
    mean = (sums[:, 1] / count).clip(-1, 1)
    # A variance below its own error could be near 0 by chance, and would blow the column up.
    variance = ((sums[:, 2] / count + 1) / 2 - mean**2).clip(deviation / count, 1)
    half = (high - low) / 2
    return Scaling(mean=(low + half * (mean + 1)).tolist(), std=(half * variance**0.5).tolist())
