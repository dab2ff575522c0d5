"""Every request that a client answers, and every reply. Nothing else crosses the wire."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from fedskew_common.base.logs import printable
from fedskew_common.base.names import Name
from fedskew_common.base.schema import Schema
from fedskew_common.models.weights import Layout
from fedskew_common.specs import LocalTraining, Params, Word
from fedskew_common.stats.scaling import ColumnSums, Scaling
from fedskew_common.task.schema import MAX_CLASSES, Task
from fedskew_common.task.scores import Count, Fraction, Loss, Scores
from fedskew_common.wire.compression import Codec

ShortText = Annotated[str, Field(max_length=128), AfterValidator(printable)]

# Codes of error replies, clear of Flower's own.
REFUSED = 100
FAILED = 101


class Identity(Schema):
    name: Name


class Description(Identity):
    device: ShortText
    versions: dict[Word, ShortText] = Field(max_length=8)
    task: Task
    model: Word
    layout: Layout = Field(min_length=1, max_length=10_000)
    train_rows: Count
    test_rows: Count
    test_groups: float = Field(ge=1, le=10**9)
    """How many independent rows the test part is worth, where a patient has several."""
    concentration: Fraction | None
    """The site's term of NIRo's label part, unless it withholds it."""
    column_sums: ColumnSums | None = None


class Done(Schema):
    """A reply that is only its arrays."""


class Trained(Schema):
    rows: Count
    steps: Count
    loss: Loss | None
    seconds: float = Field(ge=0, le=10**7)


class Request(Schema):
    """Self-contained and safe to repeat."""

    message_type: ClassVar[str]
    reply: ClassVar[type[Schema]]


class Identify(Request):
    """For runtimes that know their nodes by number only."""

    message_type = "query.identify"
    reply = Identity


class Setup(Schema):
    """The job that a request belongs to, and the model that it is about."""

    job: Literal["measure", "train"]
    model: Word = "auto"
    classes: int | None = Field(None, ge=1, le=MAX_CLASSES)
    """The federation's number of classes, for sites that know theirs by number only."""
    scaling: Scaling | None = None


class JobRequest(Request):
    setup: Setup


class Describe(JobRequest):
    message_type = "query.describe"
    reply = Description


class Initialize(JobRequest):
    """Returns the seeded starting weights as "model". They do not depend on the site's data."""

    message_type = "query.initialize"
    reply = Done

    seed: int


class Stateful(Schema):
    """Names what a site keeps between rounds."""

    run: Word
    version: int = Field(ge=0)
    """The round that left the site's state to start from; 0 for none."""
    round: int = Field(ge=1)


class ClientHalf(Stateful):
    """The part of a strategy that runs at the site."""

    hook: Word
    params: Params = Field({})


class Compression(Stateful):
    codec: Codec


class Train(JobRequest):
    """Trains "model" and returns it. Tensors that are not sent start from `model_seed`."""

    message_type = "train"
    reply = Trained

    model_seed: int
    seed: int
    local: LocalTraining
    holdout: bool = False
    """Leave the validation rows out."""
    half: ClientHalf | None = None
    compression: Compression | None = None


class Evaluate(JobRequest):
    """Scores "model", as the site would use it."""

    message_type = "evaluate"
    reply = Scores

    part: Literal["test", "validation", "train"] = "test"
    holdout: bool = False
    """The training part is without its validation rows."""
    local: LocalTraining | None = None
    """First fine-tune a copy like this."""
    seed: int = 0
    half: ClientHalf | None = None
    keep: Word | None = None
    """Save the model that was scored at the site, under this name."""


REQUESTS: dict[str, type[Request]] = {
    request.message_type: request for request in (Identify, Describe, Initialize, Train, Evaluate)
}
