"""What a family of regression is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from fedskew_common.stats.arrays import Floats, Integers


@dataclass(frozen=True)
class Derivatives:
    """Of the loss, which is minus the log-likelihood. Each adds up over sites."""

    loss: float
    gradient: Floats
    hessian: Floats
    excess: float = 0
    """Pearson's statistic, where the family assumes a spread that the labels may exceed."""


class Family(ABC):
    """`x` is rows by terms. `beta` is equations by terms, and derivatives run through its rows."""

    name: ClassVar[str]
    title: ClassVar[str]
    ratio: ClassVar[str | None] = None
    """What the exponential of a coefficient is called."""
    link: ClassVar[Literal["identity", "log"]] = "identity"
    """From the outputs that the target reads, to the sum of the terms."""
    has_intercept: ClassVar[bool] = True
    least_squares: ClassVar[bool] = False
    """One step is exact, and the size of the errors is estimated from the residuals."""
    wants: ClassVar[str] = ""
    """The labels that it takes, where it does not take all of its target's."""

    @abstractmethod
    def derivatives(self, x: Floats, y: NDArray[Any], beta: Floats) -> Derivatives: ...

    @abstractmethod
    def row_gradients(self, x: Floats, y: NDArray[Any], beta: Floats) -> Floats:
        """Each row's share of the gradient, for robust standard errors."""

    def takes(self, y: NDArray[Any]) -> bool:
        return True

    def totals(self, y: NDArray[Any], classes: int) -> Floats:
        """What a first guess needs of the labels. It adds up over sites."""
        return np.array([y.sum()], np.float64)

    def cells(self, y: NDArray[Any]) -> Integers:
        """The rows of each outcome that the gradient tells apart."""
        return np.array([len(y)])

    def start(self, totals: Floats, rows: float) -> Floats:
        """The intercept of each equation in the model with no other term."""
        return totals / rows

    def events(self, totals: Floats) -> float | None:
        """How many rows have the rarest outcome, where that bounds what can be estimated."""
        return None
