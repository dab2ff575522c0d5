"""How predictions line up with what came. `risks` has the scores of two classes."""

import numpy as np
import scipy

from fedskew_common.stats.arrays import Floats, Integers
from fedskew_common.stats.errors import error_of_mean, error_of_sum
from fedskew_common.stats.regression.cox import Cox
from fedskew_common.stats.regression.family import Derivatives
from fedskew_common.stats.regression.newton import Newton

Estimate = tuple[float, float]
"""A value and its standard error."""


def of_numbers(y: Floats, predicted: Floats, groups: Integers | None) -> dict[str, Estimate]:
    """The intercept is the mean of the label less the prediction."""
    means = {"observed": y, "expected": predicted, "calibration_intercept": y - predicted}
    found = {name: (float(v.mean()), error_of_mean(v, groups)) for name, v in means.items()}
    if np.ptp(y) and np.ptp(predicted) > 1e-9 * np.abs(predicted).max():
        u, v = ((values - values.mean()) / values.std() for values in (predicted, y))
        r, scale = float(np.clip(u @ v / len(y), -1, 1)), y.std() / predicted.std()
        found["correlation"] = r, error_of_mean(u * v - r * (u**2 + v**2) / 2, groups)
        found["calibration_slope"] = r * scale, error_of_mean(u * (v - r * u), groups) * scale
    return found


def hazard_slope(y: Floats, log_hazard: Floats, groups: Integers | None) -> Estimate | None:
    """Of Cox's regression on the log hazard alone. None where there is no finite one."""
    if not y[:, 0].any() or not (spread := float(log_hazard.std())):
        return None
    x, cox = (log_hazard[:, None] - log_hazard.mean()) / spread, Cox()
    newton = Newton(np.zeros(1), np.zeros(1))
    with np.errstate(all="ignore"):
        while not newton.ending:
            newton.take(cox.derivatives(x, y, newton.theta[None]))
    if newton.ending != "converged" or newton.aliases or not newton.best:
        return None
    variance = float(newton.best.inverse[0, 0])
    influence = cox.row_gradients(x, y, newton.theta[None])[:, 0] * variance
    # With few events the robust error is too small.
    error = max(error_of_sum(influence, groups), variance**0.5)
    return float(newton.theta[0]) / spread, error / spread


def class_offsets(rows: Integers, logits: Floats) -> Floats:
    """What to add to each class's logit for its chances to add up to its `rows`. The first is 0."""
    shares = np.log(rows) - np.logaddexp.reduce(scipy.special.log_softmax(logits, axis=1), axis=0)
    newton = Newton((shares - shares[0])[1:], np.zeros(len(rows) - 1))
    while not newton.ending:
        offsets = np.append(0, newton.theta)
        totals = np.logaddexp.reduce(logits + offsets, axis=1, keepdims=True)
        chances = np.exp(logits + offsets - totals)[:, 1:]
        hessian = np.diag(chances.sum(axis=0)) - chances.T @ chances
        gradient = chances.sum(axis=0) - rows[1:]
        newton.take(Derivatives(totals.sum() - rows @ offsets, gradient, hessian))
    return np.append(0, newton.theta)
