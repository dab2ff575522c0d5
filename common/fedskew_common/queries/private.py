"""What only a private job asks: sums with noise, and what the job has cost."""

import math
from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedskew_common.models.privacy import Spent
from fedskew_common.queries.base import NOISY_SUMS, Done, JobQuery
from fedskew_common.stats.rough_scaling import BINS, MOMENTS
from fedskew_common.task.disclosures import (
    CLASS_COUNTS,
    COLUMN_SUMS,
    MAGNITUDES,
    WEIGHTS,
    Disclosure,
)
from fedskew_common.task.schema import MAX_COLUMNS, Task

_Bound = Annotated[float, Field(ge=-1e38, le=1e38)]


class SumNoisily(JobQuery):
    """Over the training rows, as the array "sums" of the record "sums". A patient counts as 1."""

    message_type = NOISY_SUMS
    reply = Done
    discloses = (MAGNITUDES, COLUMN_SUMS, CLASS_COUNTS)
    jobs = ("train",)
    summed = "the noisy sums of the columns and labels"

    of: Literal["magnitudes", "moments", "classes"]
    share: float = Field(ge=0.001, le=0.5)
    """Of the job's budget."""
    columns: list[Annotated[int, Field(ge=0)]] = Field([], max_length=MAX_COLUMNS + 1)
    """Positions among a table's numbers. One past the last is a label that is a number."""
    ranges: list[tuple[_Bound, _Bound]] = []
    """For moments, each column's values are clipped to its range."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.of == "classes") == bool(self.columns):
            raise ValueError("all sums but those of classes need columns")
        if len(self.ranges) != len(self.columns) * (self.of == "moments"):
            raise ValueError("only moments have ranges, and one for each column")
        if any(low >= high for low, high in self.ranges):
            raise ValueError("a range is [lowest, highest]")
        return self

    def disclosed(self, task: Callable[[], Task]) -> tuple[Disclosure, ...]:
        kinds = {"magnitudes": MAGNITUDES, "moments": COLUMN_SUMS, "classes": CLASS_COUNTS}
        return (kinds[self.of],)

    def shape(self, task: Task) -> tuple[int, ...]:
        if self.of == "classes":
            return (task.outputs,)
        return len(self.columns), BINS if self.of == "magnitudes" else MOMENTS

    @property
    def deviation(self) -> float:
        """Of the noise on each number. One person moves only so many of them, each by 1 at most."""
        assert self.setup.privacy
        moved = max(len(self.columns), 1) * (MOMENTS if self.of == "moments" else 1)
        return math.sqrt(moved) * self.setup.privacy.noise(self.share)


class TellSpent(JobQuery):
    """What this job has cost the site. Its total over all jobs stays there."""

    message_type = "query.spent"
    reply = Spent
    discloses = (WEIGHTS,)
    jobs = ("train",)
    told = "the privacy that it spent"
