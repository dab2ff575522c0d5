"""The sites' survival curves as one."""

import numpy as np

from fedskew_common.queries.profiles import MOST_TIMES, Curve
from fedskew_server.jobs.explain.result import Survival
from fedskew_server.jobs.explain.spread import Column

_LOWEST = 0.005


def pooled_survival(curves: dict[str, Curve], times: Column) -> Survival | None:
    """In each period, the sites' hazards weighted by their rows at risk."""
    if not (curves := {site: curve for site, curve in curves.items() if site in times.held}):
        return None
    ends = np.unique([time for curve in curves.values() for time in curve.times])
    grid = np.array([0, *ends])
    at_risk, hazards = np.zeros((2, len(ends)))
    for site, curve in curves.items():
        spread = times.held[site]
        cumulative = -np.log(np.maximum([1, *curve.survival], _LOWEST))
        rows = spread.present - spread.rows_up_to((grid[:-1] + ends) / 2)
        rows = np.maximum(rows, 1) * (ends <= curve.times[-1])
        at_risk += rows
        hazards += rows * np.diff(np.interp(grid, [0, *curve.times], cumulative))
    survival = np.exp(-np.cumsum(hazards / at_risk))
    shown = np.unique(np.linspace(0, len(ends) - 1, MOST_TIMES).round().astype(int))
    pooled = Curve(times=ends[shown].tolist(), survival=survival[shown].round(2).tolist())
    return Survival(pooled=pooled, by_client=curves)


def weibull_shape(survival: Survival | None) -> float:
    if survival is None:
        return 1
    times, shares = np.array([survival.pooled.times, survival.pooled.survival])
    inner = (shares > 0) & (shares < 1)
    if inner.sum() < 2:
        return 1
    slope = np.polyfit(np.log(times[inner]), np.log(-np.log(shares[inner])), 1)[0]
    return float(np.clip(slope, 0.2, 5))
