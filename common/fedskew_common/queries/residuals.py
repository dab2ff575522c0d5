"""The common model of `explain`: a regression with one intercept a site, and how it misses."""

from typing import Annotated

import numpy as np
from pydantic import Field

from fedskew_common.base.schema import Fraction, Schema
from fedskew_common.models.weights import Weights
from fedskew_common.queries.base import JobQuery, Reply
from fedskew_common.queries.profiles import EXPLAIN, MAX_VARIABLES, Value
from fedskew_common.task.disclosures import RESIDUALS

MOST_LEVELS = 12
MOST_OUTCOMES = 8

Estimate = tuple[Value, Annotated[Value, Field(gt=0)]]
"""A value and its standard error."""

_Coefficients = Annotated[
    list[Annotated[list[Value], Field(max_length=MAX_VARIABLES * MOST_LEVELS)]],
    Field(max_length=MOST_OUTCOMES),
]
"""For each outcome, those of all terms in a row."""


class Term(Schema):
    variable: int = Field(ge=0, lt=MAX_VARIABLES)
    levels: list[float] = Field([], max_length=MOST_LEVELS)
    """Each has a coefficient. A site knows only the values that its profile names."""
    centre: float = 0
    scale: float = Field(1, gt=0)
    """Without levels there is one coefficient, for (value - centre) / scale."""

    @property
    def width(self) -> int:
        return len(self.levels) or 1


class CommonModel(Schema):
    terms: list[Term] = Field(max_length=MAX_VARIABLES)
    label: Term
    """Each of its levels is an outcome, against all others. A number is one outcome."""
    shape: float = Field(1, ge=0.2, le=5)
    """Of the Weibull hazard, for events."""
    coefficients: _Coefficients = []


class _AboutModel(JobQuery):
    discloses = (RESIDUALS,)
    jobs = (EXPLAIN,)
    reply_bytes = 32 * 2**20
    own_sums = True

    common: CommonModel


class Gradient(Reply):
    loss: Value
    gradient: _Coefficients
    intercepts: list[Value | None] = Field(max_length=MOST_OUTCOMES)
    """The site's own. None for an outcome that too few of its rows have."""


class SumGradients(_AboutModel):
    message_type = "query.gradient"
    reply = Gradient

    def terms(self, reply: Gradient) -> Weights:
        return {"loss": np.array(reply.loss), "gradient": np.array(reply.gradient)}


class Misses(Schema):
    """Of one outcome at one site."""

    observed: Value
    expected: Value
    """The outcome's mean, and the model's with the common intercept."""
    intercept: Estimate
    slope: Estimate | None
    """Of the label on the model's score, which is 1 where the model fits."""
    effects: list[Estimate | None]
    """Each coefficient as this site alone would set it, if the others stayed."""
    risks: list[Estimate | None]
    """For each level, the mean score that its rows get from the other terms."""
    label_risks: list[Estimate | None]
    """The mean score of the rows of each class."""
    loss: Estimate | None
    """The mean squared miss. For events, 1 less the C-index."""
    powers: tuple[Value, Value, Value, Value]
    """The means of the prediction to the powers 1 to 4."""
    weighted_losses: tuple[Value, Value]
    """The means of the squared miss times the prediction, and times its square."""
    foreseen_loss: Fraction | None = None
    """For events, the loss that rows with these scores would give if the model were true."""


class Residuals(Reply):
    outcomes: list[Misses | None] = Field(max_length=MOST_OUTCOMES)


class CheckModel(_AboutModel):
    message_type = "query.residuals"
    reply = Residuals

    intercepts: list[float] = Field(max_length=MOST_OUTCOMES)
