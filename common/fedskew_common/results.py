"""What the coordinator reports: jobs, their events and results, and the clients' status."""

from typing import Any, Literal

from pydantic import ConfigDict

from fedskew_common.base.schema import Schema
from fedskew_common.specs import MeasureSpec, Params, RecommendSpec, Spec, TrainSpec
from fedskew_common.stats.skew import Diagnosis
from fedskew_common.task.scores import Scores

JobState = Literal["queued", "running", "done", "failed", "cancelled"]


class Report(Schema):
    """Ignores unknown keys, so that a caller can read a newer server's answers."""

    model_config = ConfigDict(extra="ignore")


class Member(Report):
    device: str
    train_rows: int
    test_rows: int


class Result(Report):
    job: str
    model: str
    clients: dict[str, Member]
    missing: list[str]
    """Clients that were left out, refused, or missed any request of the job."""
    missing_reasons: dict[str, str]
    warnings: list[str]
    versions: dict[str, str]


class MeasureResult(Diagnosis, Result):
    model_config = ConfigDict(extra="ignore")

    steps: dict[str, int]
    """How many steps each origin trained for."""
    citation: str
    settings: MeasureSpec


class MeanScores(Report):
    """Means of the clients' own scores, weighted by their test rows."""

    accuracy: float
    balanced_accuracy: float | None
    f1: float | None
    kappa: float | None
    auroc: float | None
    loss: float | None
    worst_accuracy: float
    accuracy_spread: float
    """The standard deviation of the clients' accuracies."""


class Round(MeanScores):
    round: int
    trained: int
    """How many clients' updates went into it."""
    steps: int
    """Summed over those clients."""
    divergence: float | None
    """The root mean square distance of their weights from their mean, over the mean's norm."""
    missing: list[str]
    seconds: float
    upload_bytes: int = 0
    """Of the arrays in the clients' accepted replies, as they were encoded for the wire."""
    download_bytes: int = 0
    """Of the arrays in the requests that those replies answer."""


class Candidate(Report):
    label: str
    strategy: str
    params: Params
    scores: list[float]
    """On validation rows, for each round that it ran."""
    lead: float | None
    """Over FedAvg, in the last rounds that it ran."""
    noise: float | None
    """The standard error of the lead."""
    error: str | None
    """Why it could not go on, if it could not."""


class RecommendResult(Result):
    strategy: str
    params: Params
    reason: str
    paper_advice: str
    candidates: list[Candidate]
    cost: float
    """Training steps, the measurement's included, in full runs."""
    measurement: MeasureResult
    settings: RecommendSpec


class TrainResult(MeanScores, Result):
    strategy: str
    params: Params
    by_client: dict[str, Scores]
    rounds: list[Round]
    model_sha256: str | None
    """Of the weights of the server's models, if there are any."""
    models: dict[str, list[str]]
    """The server's models by name, each with the clients that use it."""
    site_models: bool
    """Whether each site was scored on a model of its own, which it keeps."""
    upload_bytes: int = 0
    """Summed over the rounds, like the next."""
    download_bytes: int = 0
    recommendation: RecommendResult | None = None
    """Why `auto` chose this strategy."""
    settings: TrainSpec


class Job(Report):
    id: str
    state: JobState
    spec: Spec
    error: str | None
    created: float
    """Seconds since the epoch, like every time here."""
    finished: float | None

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")


class JobEvent(Report):
    number: int
    time: float
    kind: str
    data: dict[str, Any]


class Progress(Report):
    job: Job
    events: list[JobEvent]


class ClientStatus(Report):
    name: str
    connected: bool
    last_contact: float | None
    device: str | None
    version: str | None
    train_rows: int | None
    train_seconds: float | None
    """From its last training request to its reply, transfers included."""
    slow: bool
    """It took over twice as long as the median client, and at least a second longer."""
    certificate_expires: float
