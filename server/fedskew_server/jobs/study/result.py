"""What a study gives."""

from typing import Literal

from fedskew_common.task.scores import Score
from fedskew_server.jobs.explain.result import ExplainResult
from fedskew_server.jobs.fit.result import FitResult
from fedskew_server.jobs.measure.result import MeasureResult
from fedskew_server.jobs.recommend.result import RecommendResult
from fedskew_server.jobs.result import Report, Result
from fedskew_server.jobs.scoring.result import Interval
from fedskew_server.jobs.study.spec import StudySpec
from fedskew_server.jobs.train.result import TrainResult
from fedskew_server.jobs.validation.result import Validation


class Tried(Report):
    """A candidate that could be made."""

    name: str
    title: str
    """As it stands within a sentence."""
    validation: Validation | None
    score: float | None = None
    """Its mean by rows, over the left-out sites that scored every candidate."""
    behind: Interval | None = None
    """How far it trails the best."""
    clearly_worse: bool = False
    result: FitResult | TrainResult
    """Of the job that made it on all sites, but for its validation."""

    @property
    def whole_result(self) -> FitResult | TrainResult:
        return self.result.model_copy(update={"validation": self.validation})


class Gain(Report):
    """On one site's test rows. It has just `rows` if those are too few to tell of."""

    rows: int
    federated: float | None = None
    alone: float | None = None
    gain: Interval | None = None
    """Above 0, the federated model is the better, for any score."""
    verdict: Literal["better", "worse", "undecided"] = "undecided"


class Worth(Report):
    """The chosen kind of model, made by all sites and by each alone."""

    score: str
    by_client: dict[str, Gain]
    gain: Interval | None
    """The mean by rows, over the sites that have one."""
    notes: list[str]


class Skipped(Report):
    step: str
    clients: list[str]
    """Those at which it was skipped. None of them, if it was skipped whole."""
    why: str


class Disclosed(Report):
    what: str
    clients: list[str]


class StudyResult(Result):
    summary: list[str]
    """Five sentences: what was predicted, how the sites differ, which model, how well it should do
    at a new site, and what to fix."""
    explain: ExplainResult | None
    measure: MeasureResult | None
    recommend: RecommendResult | None
    candidates: list[Tried]
    """The simplest first."""
    score: str
    """What they were compared by."""
    compared_at: list[str]
    """The sites behind each candidate's `score`."""
    baseline: float | None
    """That score of a model that knows nothing."""
    chosen: str | None
    reason: str
    worth: Worth | None
    skipped: list[Skipped]
    disclosed: dict[str, Disclosed]
    """By the disclosure's name in a policy."""
    models: dict[str, list[str]]
    model_sha256: str | None
    where: list[str] = ["--server", "URL"]
    """The flags that say where the sites are. The command fills this and `out` in."""
    out: str = "study"
    settings: StudySpec

    @property
    def compared_by(self) -> Score:
        return next(score for score in self.score_kinds if score.name == self.score)

    @property
    def choice(self) -> Tried | None:
        return next((tried for tried in self.candidates if tried.name == self.chosen), None)
