"""Linear, logistic and Poisson regression (McCullagh and Nelder, 1989)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedskew_common.stats.arrays import Floats, Integers
from fedskew_common.stats.regression.family import Derivatives, Family


class Linear(Family):
    """Its loss is half the sum of squared residuals."""

    name = "linear"
    title = "linear regression"
    least_squares = True

    def derivatives(self, x: Floats, y: NDArray[Any], beta: Floats) -> Derivatives:
        misses = x @ beta[0] - y
        return Derivatives(misses @ misses / 2, misses @ x, x.T @ x)

    def row_gradients(self, x: Floats, y: NDArray[Any], beta: Floats) -> Floats:
        return np.asarray(x * (x @ beta[0] - y)[:, None])


class Poisson(Family):
    name = "poisson"
    title = "Poisson regression"
    ratio = "rate ratio"
    link = "log"
    wants = "counts: whole numbers from 0"

    def derivatives(self, x: Floats, y: NDArray[Any], beta: Floats) -> Derivatives:
        linear = x @ beta[0]
        mean = np.exp(linear)
        # Half the deviance, which stays small however large the counts are.
        loss = np.sum(mean - y + y * (np.log(np.maximum(y, 1)) - linear))
        excess = np.sum((y - mean) ** 2 / mean.clip(1e-50))
        return Derivatives(loss, (mean - y) @ x, (x.T * mean) @ x, excess)

    def row_gradients(self, x: Floats, y: NDArray[Any], beta: Floats) -> Floats:
        return np.asarray(x * (np.exp(x @ beta[0]) - y)[:, None])

    def takes(self, y: NDArray[Any]) -> bool:
        return bool(((y >= 0) & (y % 1 == 0)).all())

    def cells(self, y: NDArray[Any]) -> Integers:
        return np.array([np.count_nonzero(y)])

    def start(self, totals: Floats, rows: float) -> Floats:
        return np.log(totals / rows)

    def events(self, totals: Floats) -> float | None:
        return float(totals[0])


class Logistic(Family):
    """Class 0 is the reference, and each other class has an equation."""

    name = "logistic"
    title = "logistic regression"
    ratio = "odds ratio"

    def derivatives(self, x: Floats, y: NDArray[Any], beta: Floats) -> Derivatives:
        logs, misses = _misses(x, y, beta)
        chances, (equations, terms) = np.exp(logs[:, 1:]), beta.shape
        hessian = np.empty((equations, terms, equations, terms))
        for one in range(equations):
            for other in range(one + 1):
                weights = chances[:, one] * ((one == other) - chances[:, other])
                hessian[one, :, other] = hessian[other, :, one] = (x.T * weights) @ x
        loss = -logs[np.arange(len(y)), y].sum()
        return Derivatives(loss, (misses.T @ x).ravel(), hessian.reshape(beta.size, beta.size))

    def row_gradients(self, x: Floats, y: NDArray[Any], beta: Floats) -> Floats:
        return (_misses(x, y, beta)[1][:, :, None] * x[:, None]).reshape(len(x), beta.size)

    def totals(self, y: NDArray[Any], classes: int) -> Floats:
        return np.bincount(y, minlength=classes).astype(np.float64)

    def cells(self, y: NDArray[Any]) -> Integers:
        return np.bincount(y)

    def start(self, totals: Floats, rows: float) -> Floats:
        return np.asarray(np.log(totals[1:] / totals[0]))

    def events(self, totals: Floats) -> float | None:
        return float(totals.min())


def _misses(x: Floats, y: Integers, beta: Floats) -> tuple[Floats, Floats]:
    """The log chance of every class; and for all but the first, the chance less the truth."""
    logits = np.column_stack([np.zeros(len(x)), x @ beta.T])
    logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return logs, np.exp(logs[:, 1:]) - (y[:, None] == np.arange(1, len(beta) + 1))
