from pydantic import Field

from fedskew_server.strategies.base import Strategy, StrategyParams


class AugmentParams(StrategyParams):
    alpha: float = Field(0.67, gt=0, le=1)
    """A rare class is drawn (mean class size / its size) ** alpha times as often."""
    strength: float = Field(0.1, ge=0, le=1)
    """How far an image is warped, or how many standard deviations of noise a number gets."""


class Augment(Strategy):
    """Each site oversamples and perturbs its rare classes, after Astraea (Duan et al., ICCD 2019).

    Astraea goes by the federation's class counts; no site sends those here, so each goes by its
    own. It cannot supply a class that a site lacks.
    """

    name = "augment"
    parameters = AugmentParams
    hook = "augment"
    needs_classes = "it draws rare classes more often"
