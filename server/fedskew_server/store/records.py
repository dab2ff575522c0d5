"""What the store holds of a job, and what is known of a client."""

from typing import Any, Literal

from fedskew_server.jobs.registry import AnySpec
from fedskew_server.jobs.result import Report

MAX_QUEUED = 100

JobState = Literal["queued", "running", "done", "failed", "cancelled"]


class Job(Report):
    id: str
    state: JobState
    spec: AnySpec
    error: str | None
    created: float
    """Seconds since the epoch, like every time here."""
    finished: float | None

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")


def running_first(running: list[Job], jobs: list[Job]) -> list[Job]:
    """`jobs`, led by the one that runs, whether or not it is among them."""
    ids = {job.id for job in running}
    return [*running, *(job for job in jobs if job.id not in ids)]


class JobEvent(Report):
    number: int
    time: float
    kind: str
    data: dict[str, Any]

    @property
    def text(self) -> str:
        """0.1.0 stored none."""
        return str(self.data.get("text") or self.data.get("message") or self.kind.capitalize())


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
