"""How far apart the clients' weights are after a round (Zhao et al., 2018)."""

import math

import numpy as np

from fedskew_common.models.weights import Layout, Weights
from fedskew_server.strategies.base import parameters_of


class Divergence:
    """Welford's running variance, which takes one model's memory however many go in."""

    def __init__(self, layout: Layout) -> None:
        self._names = [tensor.name for tensor in parameters_of(layout)]
        self._mean: Weights = {}
        self._count = 0
        self._squares = 0.0

    def add(self, model: Weights) -> None:
        self._count += 1
        for name in self._names:
            if self._count == 1:
                self._mean[name] = model[name].astype(np.float32).ravel()
                continue
            gap = model[name].ravel() - self._mean[name]
            self._squares += _square(gap) * (1 - 1 / self._count)
            gap /= self._count
            self._mean[name] += gap

    def value(self) -> float | None:
        """The root mean square distance from the mean, over the mean's norm."""
        norm = sum(map(_square, self._mean.values()))
        ratio = self._squares / self._count / norm if norm else math.nan
        return math.sqrt(ratio) if math.isfinite(ratio) else None


def _square(vector: np.ndarray) -> float:
    return float(np.einsum("i,i", vector, vector))  # Not BLAS, whose threads change the sum.
