"""What the coordinator reports: jobs, their events and results, and the clients' status."""

from typing import Any, Literal

from pydantic import ConfigDict

from fedskew_common.schema import Schema
from fedskew_common.scores import Scores
from fedskew_common.skew import Diagnosis
from fedskew_common.specs import MeasureSpec, Params, Spec, TrainSpec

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


class Round(MeanScores):
    round: int
    trained: int
    """How many clients' updates went into it."""
    missing: list[str]
    seconds: float


class TrainResult(MeanScores, Result):
    strategy: str
    params: Params
    by_client: dict[str, Scores]
    rounds: list[Round]
    model_sha256: str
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
