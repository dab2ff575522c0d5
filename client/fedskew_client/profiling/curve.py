"""A survival curve at a few round times, with enough events between any two."""

import numpy as np

from fedskew_client.profiling.columns import round_step
from fedskew_common.queries.profiles import MOST_TIMES, Curve
from fedskew_common.stats.arrays import Floats, Mask


def coarse_curve(event: Mask, time: Floats, min_cell: int) -> Curve | None:
    span = float(np.quantile(time, 0.9))
    if not span:
        return None
    moments, deaths = np.unique(time[event], return_counts=True)
    at_risk = len(time) - np.searchsorted(np.sort(time), moments)
    survival, so_far = np.cumprod([1, *(1 - deaths / at_risk)]), np.cumsum([0, *deaths])
    points, counted = {}, 0
    for end in round_step(span / MOST_TIMES) * np.arange(1, MOST_TIMES + 1):
        passed = np.searchsorted(moments, end, "right")
        before, after = so_far[passed] - counted, so_far[-1] - so_far[passed]
        # With no censoring, the curve gives the rows that are left, and so those censored later.
        left = (time > end).sum()
        if before >= min_cell and left >= min_cell and not 0 < after < min_cell:
            points[float(f"{end:.6g}")], counted = round(float(survival[passed]), 2), so_far[passed]
    return Curve(times=list(points), survival=list(points.values())) if points else None
