"""What a user asks of a federation. The bounds here are the limits on job parameters."""

import math
import shlex
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from fedskew_common.base.errors import InputError
from fedskew_common.base.schema import Schema

MAX_CLIENTS = 1000
VALIDATION_SHARE = 0.2
TOPK_SHARE = 0.1

Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
Params = dict[Word, bool | int | float | Annotated[str, Field(max_length=100_000)]]


def parse_params(pairs: Iterable[str]) -> dict[str, str]:
    params = {}
    for key, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise InputError(f"The parameter {key!r} has no value. Write it like mu=0.1.")
        params[key.strip()] = value.strip()
    return params


def strategy_flags(strategy: str, params: Params) -> str:
    """What to give `fedskew train`, quoted for a shell."""
    pairs = [word for key, value in params.items() for word in ("--param", f"{key}={value}")]
    return shlex.join(["--strategy", strategy, *pairs])


class LocalTraining(Schema):
    """How a client trains."""

    epochs: int = Field(5, ge=1, le=1000)
    """Passes over a site's rows each time it trains."""
    min_steps: int = Field(0, ge=0, le=100_000)
    """A small site goes on for more epochs until it has taken this many steps."""
    batch_size: int = Field(32, ge=1, le=65_536)
    """Rows in each step."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """Of the sites' training."""
    lr: float = Field(0.01, gt=0, le=100)
    """The sites' learning rate. Lower it if training diverges."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum."""
    weight_decay: float = Field(0, ge=0, le=1)
    """The L2 penalty on the weights."""
    class_weighted: bool = False
    """Weight each class's loss by its rarity at the site."""

    def steps(self, rows: int) -> int:
        """How many a site with these training rows takes, at most."""
        epoch = math.ceil(rows / self.batch_size)
        return max(self.epochs, math.ceil(self.min_steps / epoch)) * epoch


class Patience(Schema):
    """How long a job waits, and for how many."""

    deadline: float = Field(600, gt=0, le=86_400)
    """Seconds that clients have to answer a request."""
    quorum: float = Field(0.5, gt=0, le=1)
    """The share of the clients asked that must answer."""
    wait: float = Field(120, ge=0, le=86_400)
    """Seconds to wait for clients below quorum, or below min_clients, before failing."""
    min_clients: int | None = Field(None, ge=1, le=MAX_CLIENTS)
    """Wait for this many to connect. Otherwise a job starts with those that are there."""


class BaseSpec(LocalTraining, Patience):
    seed: int = Field(0, ge=0, lt=2**53)
    """The same seed gives the same result."""
    model: Word = "auto"
    """A model installed at the sites; auto picks one for the task."""
    start: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    """The id of uploaded starting weights."""

    def local_training(self) -> LocalTraining:
        return LocalTraining(**self.model_dump(include=set(LocalTraining.model_fields)))


class MeasureSpec(BaseSpec):
    kind: Literal["measure"] = "measure"
    origins: Literal["all"] | Annotated[int, Field(ge=1, le=MAX_CLIENTS)] = 10
    """How many clients train a traveling model. One is the paper's method."""
    min_steps: int = Field(300, ge=0, le=100_000)
    """An untrained model's accuracies say nothing about skew."""


class RoundsSpec(BaseSpec):
    """What a full run is, and how one is chosen for it."""

    rounds: int = Field(10, ge=1, le=10_000)
    """How often the sites train and their models are combined."""
    fraction: float = Field(1, gt=0, le=1)
    """The share of clients that train in a round."""
    compression: Literal["none", "8bit", "topk"] = "none"
    """Shrinks what the sites upload after training."""
    topk_share: float | None = Field(None, gt=0, le=0.5)
    """The share of an update's values that `topk` sends; by default 0.1."""
    score: Literal["accuracy", "balanced_accuracy", "worst_accuracy"] = "accuracy"
    """What a recommendation goes by."""
    budget: float = Field(3, ge=1, le=100)
    """What a recommendation may cost, in full runs."""
    per_site: bool = False
    """Recommend among strategies that give sites different models."""


class TrainSpec(RoundsSpec):
    kind: Literal["train"] = "train"
    strategy: Word = "fedavg"
    """`auto` trains what `recommend` would choose."""
    params: Params = Field({}, max_length=32)
    """The strategy's own, each as KEY=VALUE."""


class RecommendSpec(RoundsSpec):
    kind: Literal["recommend"] = "recommend"


Spec = Annotated[MeasureSpec | TrainSpec | RecommendSpec, Field(discriminator="kind")]
SPECS: dict[str, type[Spec]] = {
    "measure": MeasureSpec,
    "train": TrainSpec,
    "recommend": RecommendSpec,
}
