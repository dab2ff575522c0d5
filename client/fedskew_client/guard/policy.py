"""What a site lets the server ask of it, and what it holds back."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable, Mod
from pydantic import Field

from fedskew_client.data import Shard
from fedskew_client.guard.noise import Noise
from fedskew_client.refusal import Refusal
from fedskew_common.base.schema import Schema
from fedskew_common.queries.messages import (
    Describe,
    Description,
    Evaluate,
    JobRequest,
    Train,
    Trained,
)
from fedskew_common.stats.scaling import ColumnSums
from fedskew_common.wire.records import body_of, pack, request_of


class Policy(Schema):
    version: Literal[1] = 1
    jobs: list[Literal["measure", "train"]] = ["measure", "train"]
    origin: bool = True
    """Whether the site trains a traveling model. If not, a measurement takes no weights from it."""
    max_epochs: int | None = Field(default=None, ge=1)
    min_rows: int = Field(default=1, ge=1)
    """The least rows behind any number that the site reports."""
    label_number: bool = True
    """Whether the site sends its label concentration."""
    noise: Noise | None = None


def load_policy(path: Path) -> Policy:
    return Policy.from_toml(path, "Give the path of a policy file.")


def enforce(policy: Policy, shard: Callable[[], Shard]) -> Mod:
    """Refuse what the policy forbids, and strip from replies what it withholds."""

    def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        request = request_of(message)
        if not isinstance(request, JobRequest):
            return call_next(message, context)
        if request.setup.job not in policy.jobs:
            raise Refusal(f"its policy does not allow {request.setup.job} jobs")
        if isinstance(request, Describe):
            # Describing rereads a changed file, so the rows are counted afterwards.
            reply = call_next(message, context)
            return _with_body(reply, minimised(policy, body_of(reply, Description)))
        _require_rows(policy, len(shard().train), len(shard().test))
        if not isinstance(request, Train | Evaluate):
            return call_next(message, context)
        reply = call_next(_with_body(message, _allowed(policy, request, shard())), context)
        # Validation rows are fewer than either part.
        _require_rows(policy, body_of(reply, request.reply).model_dump()["rows"])
        if policy.noise and isinstance(request, Train):
            return _with_body(reply, body_of(reply, Trained).model_copy(update={"loss": None}))
        return reply

    return mod


def _require_rows(policy: Policy, *parts: int) -> None:
    if min(parts) < policy.min_rows:
        raise Refusal("its training or test part has fewer rows than its policy will report on")


def _allowed(policy: Policy, request: Train | Evaluate, shard: Shard) -> Train | Evaluate:
    if isinstance(request, Train) and request.setup.job == "measure" and not policy.origin:
        raise Refusal("its policy declines to be an origin; it still scores the others' models")
    local = request.local
    if policy.max_epochs is None or local is None:
        return request
    if local.epochs > policy.max_epochs:
        raise Refusal(f"its policy caps epochs at {policy.max_epochs}; ask for no more")
    # A least number of steps would otherwise add epochs past the cap.
    most_steps = policy.max_epochs * math.ceil(len(shard.train) / local.batch_size)
    local = local.model_copy(update={"min_steps": min(local.min_steps, most_steps)})
    return request.model_copy(update={"local": local})


def minimised(policy: Policy, description: Description) -> Description:
    """The description as it may leave the site."""
    _require_rows(policy, description.train_rows, description.test_rows)
    if policy.noise or not policy.label_number:
        description = description.model_copy(update={"concentration": None})
    if sums := description.column_sums:
        # The sum of a column that is nearly all missing is one person's value.
        enough = [count >= policy.min_rows for count in sums.count]
        kept = {
            name: [value if keep else 0 for value, keep in zip(values, enough, strict=True)]
            for name, values in sums
        }
        description = description.model_copy(update={"column_sums": ColumnSums(**kept)})
    return description


def _with_body(message: Message, body: Schema) -> Message:
    message.content = pack(body, message.content.array_records)
    return message
