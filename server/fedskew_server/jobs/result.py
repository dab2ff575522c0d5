"""What every result holds."""

from pydantic import ConfigDict

from fedskew_common.base.schema import Schema, added
from fedskew_common.task.scores import Score
from fedskew_common.task.targets import DEFAULT_TARGET, find_target
from fedskew_server.jobs.registry import AnySpec


class Report(Schema):
    """Ignores unknown keys, so that a caller can read a newer server's answers."""

    model_config = ConfigDict(extra="ignore")


class Member(Report):
    device: str
    train_rows: int
    test_rows: int


class Secured(Report):
    """What the server had from the sites in a secure job."""

    masked: list[str]
    """What it had only as a sum."""
    fewest_sites: int | None
    """In any of those sums."""
    sealed: bool
    """Whether it carried models that only the sites could open."""
    site_by_site: list[str]


class Result(Report):
    job: str
    model: str
    target: str = DEFAULT_TARGET
    label: str | None = None
    """The outcome's column. None where the task has none, and in what 0.1.0 stored."""
    clients: dict[str, Member]
    missing: list[str]
    """Clients that were left out, refused, or missed any request of the job."""
    missing_reasons: dict[str, str]
    warnings: list[str]
    versions: dict[str, str]
    settings: AnySpec
    secure: Secured | None = added(None)

    @property
    def score_kinds(self) -> tuple[Score, ...]:
        """The target's, the main one first."""
        return find_target(self.target).scores
