"""Scoring a saved model of any family at a site. `fedskew_server.jobs.scoring` asks it."""

from collections.abc import Callable
from typing import ClassVar, Literal

from pydantic import Field

from fedskew_common.base.schema import Word
from fedskew_common.models.weights import ModelCard, Weights
from fedskew_common.queries.base import JobQuery, Reply
from fedskew_common.stats.hazard import GRID, Period, on_grid
from fedskew_common.stats.risk_bins import binned
from fedskew_common.task.assessment import Assessment
from fedskew_common.task.disclosures import (
    EVENT_PERIODS,
    SCORE_COUNTS,
    SCORES,
    SUBGROUP_SCORES,
    Disclosure,
)
from fedskew_common.task.schema import Name, Task

Rows = Literal["test", "validation", "all"]


class AboutModel(JobQuery):
    """The model is the card with the array record "model". The card's scaling applies."""

    jobs: ClassVar[tuple[str, ...]] = ("train", "evaluate", "fit")

    card: ModelCard
    kept: Word | None = None
    """In place of the arrays, the model that the site kept from the job of this name."""
    complete: bool = False
    """Leave out the rows that lack a value in any of the model's columns."""


class ScoreModel(AboutModel):
    message_type = "query.score"
    reply = Assessment
    discloses = (SCORES, SCORE_COUNTS, SUBGROUP_SCORES)
    reply_bytes = 2**21

    part: Rows = "test"
    """`validation` is the part of the training rows that `holdout` leaves out elsewhere."""
    details: bool = False
    """For classes: every standard error, and with two of them calibration and binned counts."""
    calibration: bool = False
    """For a number or survival: how the predictions line up with the labels."""
    threshold: float = Field(0.5, gt=0, lt=1)
    by: Name | None = None
    """A column of categories, each of which is also scored by itself."""

    def disclosed(self, task: Callable[[], Task]) -> tuple[Disclosure, ...]:
        return (SCORES, *[SCORE_COUNTS] * self.details, *[SUBGROUP_SCORES] * bool(self.by))

    def terms(self, reply: Assessment) -> Weights:
        """The rows of each class in the bins of `stats.risk_bins`."""
        if reply.cells is None:
            return {}
        return {"negative": binned(reply.cells[0]), "positive": binned(reply.cells[1])}


class Periods(Reply):
    periods: list[Period] = Field(max_length=len(GRID))


class SumHazard(AboutModel):
    """For a survival model: what its baseline hazard follows from."""

    message_type = "query.hazard"
    reply = Periods
    discloses = (EVENT_PERIODS,)
    jobs = ("train", "fit")

    part: Literal["train", "all"] = "train"

    def terms(self, reply: Periods) -> Weights:
        return dict(zip(("events", "exposure"), on_grid(reply.periods), strict=True))
