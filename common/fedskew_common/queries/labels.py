"""The sums of a site's columns and labels, and how well one can do without the inputs."""

from collections.abc import Callable
from typing import ClassVar, Literal

from pydantic import Field

from fedskew_common.base.schema import added
from fedskew_common.models.weights import Weights
from fedskew_common.queries.base import JobQuery, Reply
from fedskew_common.stats.scaling import ColumnSums
from fedskew_common.task.disclosures import CLASS_COUNTS, COLUMN_SUMS, SCORES, Disclosure
from fedskew_common.task.schema import Task
from fedskew_common.task.scores import Scores
from fedskew_common.task.targets.class_labels import MAX_CLASSES


class _AboutLabels(JobQuery):
    discloses: ClassVar[tuple[Disclosure, ...]] = (COLUMN_SUMS, CLASS_COUNTS)

    as_in: Task | None = added(None)
    """A saved model's task, whose classes count in place of the site's own."""

    def disclosed(self, task: Callable[[], Task]) -> tuple[Disclosure, ...]:
        return (task().labels.sums_disclose,)


class LabelSums(Reply):
    sums: ColumnSums


class SumColumns(JobQuery):
    """What a secure job asks for in place of the column sums of a site's description."""

    message_type = "query.columns"
    reply = LabelSums
    discloses = (COLUMN_SUMS,)
    summed = "the sums of the numeric columns"
    incidental = {"setup": True}

    def terms(self, reply: LabelSums) -> Weights:
        return reply.sums.arrays()


class SumLabels(_AboutLabels):
    """Over the training rows."""

    message_type = "query.labels"
    reply = LabelSums
    reply_bytes = 2**20
    summed = "the sums of the labels"
    incidental = {"setup": True}

    def terms(self, reply: LabelSums) -> Weights:
        return reply.sums.arrays()


class ScoreConstant(_AboutLabels):
    """Scores a model that gives these outputs for every row of the part."""

    message_type = "query.constant"
    reply = Scores
    discloses = (*_AboutLabels.discloses, SCORES)
    told = "the scores of one constant answer"

    outputs: list[float] = Field(max_length=MAX_CLASSES)
    part: Literal["test", "all"] = added("test")

    def disclosed(self, task: Callable[[], Task]) -> tuple[Disclosure, ...]:
        return (*super().disclosed(task), SCORES)
