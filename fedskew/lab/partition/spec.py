"""What a split is asked to be, and the record of what it became."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from fedskew_common.base.schema import Schema, added
from fedskew_common.task.targets import DEFAULT_TARGET
from fedskew_server.federation.patience import MAX_CLIENTS

# Each scheme's own settings, with their defaults.
SCHEMES: dict[str, dict[str, Any]] = {
    "dirichlet": {"alpha": 0.5},
    "balanced-dirichlet": {"alpha": 0.5},
    "iid": {},
    "labels": {"labels": 2},
    "quantity": {"alpha": 0.5},
    "noise": {"noise": 0.5},
    "rotation": {"rotations": 2},
    "corrupt": {"corrupted": 1, "corruption": 1.0},
    "column": {"by": None},
}
_SETTINGS = sorted({name for settings in SCHEMES.values() for name in settings})


class Split(Schema):
    scheme: str = "dirichlet"
    clients: int | None = Field(default=None, ge=1, le=MAX_CLIENTS)
    """By default ten, or with `by` one for each value."""
    seed: int = Field(default=0, ge=0)
    min_train: int = Field(default=10, ge=1)
    min_test: int = Field(default=5, ge=1)
    alpha: float | None = Field(default=None, ge=1e-9, le=1e12)
    labels: int | None = Field(default=None, ge=1)
    """Classes a client."""
    noise: float | None = Field(default=None, ge=0, le=100)
    """The last client's standard deviation, in pixel ranges or in each column's own."""
    rotations: int | None = Field(default=None, ge=2, le=4)
    """Groups of clients, a quarter turn apart."""
    corrupted: int | None = Field(default=None, ge=1)
    """Clients with wrong labels."""
    corruption: float | None = Field(default=None, gt=0, le=1)
    """The share of their labels that move to the next class."""
    by: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in values.items() if value is not None}
        scheme = given.get("scheme", "dirichlet")
        if scheme not in SCHEMES:
            raise ValueError(f"scheme {scheme!r} is unknown (valid: {', '.join(SCHEMES)})")
        return {"clients": None if scheme == "column" else 10, **SCHEMES[scheme], **given}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in _SETTINGS:
            if getattr(self, name) is not None and name not in SCHEMES[self.scheme]:
                takers = " or ".join(scheme for scheme in SCHEMES if name in SCHEMES[scheme])
                raise ValueError(f"{name} is for the scheme {takers}, not {self.scheme}")
        if self.scheme == "column" and not self.by:
            raise ValueError("the scheme column needs `by`, the name of a column")
        if self.clients and max(self.rotations or 0, self.corrupted or 0) > self.clients:
            raise ValueError(f"there are only {self.clients} clients to rotate or corrupt")
        return self


class ClientRecord(Schema):
    train: list[int]
    """Rows of each class."""
    test: list[int]
    topped_up_train: int
    """Rows moved here to reach the least number."""
    topped_up_test: int
    kl: float
    """From this client's training labels to everyone's, in nats."""
    hellinger: float
    rotation: int | None = None
    """Degrees anticlockwise."""
    noise: float | None = None
    value: str | None = None
    """Its value of the column, where it has just one."""


class Manifest(Schema):
    """The truth about a split, for whoever made it. The server never reads it."""

    version: Literal[1] = 1
    source: str
    source_sha256: str
    split: Split
    target: str = added(DEFAULT_TARGET)
    classes: list[str]
    """For another target than classes, the ranges of the label that were dealt as classes."""
    clients: dict[str, ClientRecord]
    niro: float
    kl: float
    """The mean over clients, as is `hellinger`."""
    hellinger: float
    groups: list[list[str]]
    """Clients whose images were turned alike; one group where none were."""
    corrupted: list[str]
    warnings: list[str]
