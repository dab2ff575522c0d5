"""Pooling estimates whose true values differ between sites.

The variance between sites is Paule and Mandel's (1982). The mean's interval is Hartung and Knapp's
(2001), never narrower than the plain one. The prediction interval is that of Higgins, Thompson and
Spiegelhalter (2009). With few sites all three are rough.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from fedskew_common.stats.arrays import Floats


@dataclass(frozen=True)
class RandomEffects:
    mean: float
    interval: tuple[float, float]
    prediction: tuple[float, float] | None
    """Where a new site's true value lies, 95 times in 100. It needs three sites."""
    tau: float
    """The standard deviation of the true values."""
    i_squared: float
    """The share of the estimates' spread that is not chance."""


def random_effects(values: Floats, errors: Floats) -> RandomEffects:
    """Of two or more estimates, whose standard errors are above 0."""
    freedom = len(values) - 1

    def cochran(between: float) -> float:
        weights = 1 / (errors**2 + between)
        return float(weights @ (values - np.average(values, weights=weights)) ** 2)

    # It falls as the variance grows, and is under `freedom` at the values' own variance.
    between, above = 0.0, float(values.var(ddof=1))
    for _ in range(60):
        middle = (between + above) / 2
        between, above = (middle, above) if cochran(middle) > freedom else (between, middle)
    weights = 1 / (errors**2 + between)
    mean, variance = float(np.average(values, weights=weights)), 1 / weights.sum()

    def around(degrees: int, spread: float) -> tuple[float, float]:
        reach = float(stdtrit(degrees, 0.975)) * math.sqrt(spread)
        return mean - reach, mean + reach

    return RandomEffects(
        mean=mean,
        interval=around(freedom, variance),
        prediction=around(freedom - 1, variance + between) if freedom > 1 else None,
        tau=math.sqrt(between),
        i_squared=1 - freedom / max(cochran(0), freedom),
    )
