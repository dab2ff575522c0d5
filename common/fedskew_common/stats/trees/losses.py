"""What boosting minimises. A target names its own, and one that names none has no trees."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedskew_common.stats.arrays import Floats
from fedskew_common.stats.scaling import Scaling

_LEAST_SHARE = 1e-6


class Loss(ABC):
    @property
    @abstractmethod
    def grown(self) -> list[int]:
        """The outputs that get a tree in each round."""

    @abstractmethod
    def of_rows(self, y: NDArray[Any], outputs: Floats) -> Floats: ...

    @abstractmethod
    def derivatives(self, y: NDArray[Any], outputs: Floats) -> tuple[Floats, Floats]:
        """The gradient and the curvature, each as rows x outputs."""

    @abstractmethod
    def best_constant(self, gradients: Floats) -> Floats:
        """All the outputs, from the mean gradient of each grown one where all of them are 0."""


@dataclass(frozen=True)
class SquaredError(Loss):
    """Half the squared error of the scaled label."""

    scaling: Scaling | None

    @property
    def grown(self) -> list[int]:
        return [0]

    def of_rows(self, y: NDArray[Any], outputs: Floats) -> Floats:
        return self.derivatives(y, outputs)[0][:, 0] ** 2 / 2

    def derivatives(self, y: NDArray[Any], outputs: Floats) -> tuple[Floats, Floats]:
        scaled = (y - self.scaling.mean[0]) / self.scaling.std[0] if self.scaling else y
        return outputs - scaled[:, None], np.ones_like(outputs)

    def best_constant(self, gradients: Floats) -> Floats:
        return -gradients


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Of two classes, only the second has trees, so its output is the log odds."""

    classes: int

    @property
    def grown(self) -> list[int]:
        return [1] if self.classes == 2 else list(range(self.classes))

    def of_rows(self, y: NDArray[Any], outputs: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce(outputs, axis=1) - outputs[np.arange(len(y)), y])

    def derivatives(self, y: NDArray[Any], outputs: Floats) -> tuple[Floats, Floats]:
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        chances = odds / odds.sum(axis=1, keepdims=True)
        # Where every class takes its own step at once, twice the curvature stops an overshoot.
        damping = 1 if self.classes == 2 else 2
        return chances - (y[:, None] == np.arange(self.classes)), damping * chances * (1 - chances)

    def best_constant(self, gradients: Floats) -> Floats:
        shares = np.clip(1 / self.classes - gradients, _LEAST_SHARE, 1 - _LEAST_SHARE)
        if self.classes == 2:
            return np.array([0, np.log(shares[0] / (1 - shares[0]))])
        return np.asarray(np.log(shares) - np.log(shares).mean())
