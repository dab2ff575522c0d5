"""How good predicted risks of an outcome are. Each score comes with every row's influence on it.

`event` says which rows had the outcome, and `logit` is the log odds that the model gave it.
`weight` lets one row stand for several that are alike.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from fedskew_common.stats.arrays import Floats, Mask

_STEPS = 100
_STEEPEST = 50
"""Beyond this slope for a deviation of the logit, the model separates the classes."""


@dataclass(frozen=True)
class Influenced:
    value: float
    influence: Floats
    """How far each row moves the value. `error_of_sum` makes a standard error of it."""


def mean_of(values: Floats, among: Mask | None = None) -> Influenced | None:
    among = np.ones(len(values), bool) if among is None else among
    if not among.any():
        return None
    mean = float(values[among].mean())
    return Influenced(mean, (values - mean) * among / among.sum())


def auroc(event: Mask, logit: Floats, weight: Floats | None = None) -> Influenced | None:
    """With the influences of DeLong, DeLong and Clarke-Pearson (1988). A tie counts half."""
    weight = np.ones(len(event)) if weight is None else weight
    level = np.unique(logit, return_inverse=True)[1]
    ill, well = np.bincount(level, weight * event), np.bincount(level, weight * ~event)
    if not ill.sum() or not well.sum():
        return None
    beats = (np.cumsum(well) - well / 2) / well.sum()
    beaten = 1 - (np.cumsum(ill) - ill / 2) / ill.sum()
    value = float(np.clip(ill @ beats / ill.sum(), 0, 1))
    influence = np.where(
        event, (beats[level] - value) / ill.sum(), (beaten[level] - value) / well.sum()
    )
    return Influenced(value, influence)


def calibration_intercept(
    event: Mask, logit: Floats, weight: Floats | None = None
) -> Influenced | None:
    """What must be added to every logit for the mean risk to be right. Ideally 0."""
    return _last_coefficient(event, np.ones((len(event), 1)), logit, weight)


def calibration_slope(
    event: Mask, logit: Floats, weight: Floats | None = None
) -> Influenced | None:
    """Of the outcome's logistic regression on the logit. Ideally 1; less if risks are too bold."""
    held = np.ones(len(event), bool) if weight is None else weight > 0
    ill, well = logit[event & held], logit[~event & held]
    if not len(ill) or not len(well) or ill.min() >= well.max() or well.min() >= ill.max():
        return None
    centred = logit - np.average(logit, weights=weight)
    spread = np.sqrt(np.average(centred**2, weights=weight))
    x = np.column_stack([np.ones(len(logit)), centred / spread])
    found = _last_coefficient(event, x, np.zeros(len(logit)), weight)
    if found is None or abs(found.value) > _STEEPEST:
        return None
    return Influenced(found.value / spread, found.influence / spread)


def _last_coefficient(
    event: Mask, x: Floats, offset: Floats, weight: Floats | None
) -> Influenced | None:
    """Of a logistic regression, by Newton's method. None where there is no finite one."""
    weight = np.ones(len(event)) if weight is None else weight
    if not weight[event].sum() or not weight[~event].sum():
        return None

    def deviance(beta: Floats) -> float:
        return float(weight @ np.logaddexp(0, np.where(event, -1, 1) * (offset + x @ beta)))

    beta = np.zeros(x.shape[1])
    for _ in range(_STEPS):
        risk = scipy.special.expit(offset + x @ beta)
        information = (x.T * (weight * risk * (1 - risk))) @ x
        inverse = np.linalg.inv(information + 1e-12 * np.eye(len(beta)))
        step = inverse @ x.T @ (weight * (event - risk))
        if np.abs(step).max() < 1e-8:
            return Influenced(float((beta + step)[-1]), x @ inverse[-1] * (event - risk))
        before = deviance(beta) * (1 + 1e-12)
        while deviance(beta + step) > before:
            step /= 2
        beta += step
    return None
