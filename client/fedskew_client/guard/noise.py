"""Differential privacy for the accuracy that a site reports on its test part.

Neighbouring test parts differ in the values of one row, or of one patient's rows. That moves the
count of right answers by at most the largest patient's rows, whatever the model. No other score
has so small a bound: one row of a rare class can move balanced accuracy by half. They are withheld.
"""

import hashlib
import hmac
import logging
import math
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self

import numpy as np
from filelock import FileLock
from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable, Mod
from pydantic import Field, ValidationError, model_validator

from fedskew_client.data import Shard
from fedskew_client.refusal import Refusal
from fedskew_common.base.files import write_text
from fedskew_common.base.schema import Schema
from fedskew_common.queries.messages import Evaluate
from fedskew_common.task.scores import Scores
from fedskew_common.wire.records import body_of, pack

LEDGER_FILE = "privacy-budget.json"
MAX_ANSWERS = 10_000
_LOCK_SECONDS = 60

log = logging.getLogger(__name__)


class Noise(Schema):
    epsilon: float = Field(ge=0.001, le=100)
    """Spent on each score."""
    budget: float = Field(gt=0)
    """The most that the site ever spends."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.epsilon <= self.budget <= MAX_ANSWERS * self.epsilon:
            raise ValueError(f"budget must be from 1 to {MAX_ANSWERS:,} times epsilon")
        return self


class _Answer(Schema):
    epsilon: float = Field(gt=0)
    rows: int = Field(ge=1)
    correct: int


class _Ledger(Schema):
    version: Literal[1] = 1
    secret: str = Field(pattern="^[0-9a-f]{64}$")
    answers: dict[str, _Answer]
    """By question. A repeat gets the stored answer, even if the model now scores otherwise."""

    @property
    def spent(self) -> float:
        return math.fsum(answer.epsilon for answer in self.answers.values())


def add_noise(noise: Noise, shard: Callable[[], Shard], state: Path) -> Mod:
    """Replace every evaluation's scores by a noisy accuracy, for as long as the budget lasts."""
    path = state / LEDGER_FILE

    def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if message.metadata.message_type != Evaluate.message_type:
            return call_next(message, context)
        question = _question(message, shard().sha256, noise.epsilon)
        scale = _most_rows_of_one_patient(shard()) / noise.epsilon
        state.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
            ledger = _read(path)
            if question not in ledger.answers:
                if ledger.spent + noise.epsilon > noise.budget * (1 + 1e-9):
                    raise Refusal("its privacy budget is spent")
                exact = body_of(call_next(message, context), Scores)
                key = hmac.digest(bytes.fromhex(ledger.secret), question.encode(), "sha256")
                correct = round(exact.accuracy * exact.rows) + discrete_laplace(key, scale)
                ledger.answers[question] = _Answer(
                    epsilon=noise.epsilon, rows=exact.rows, correct=min(max(correct, 0), exact.rows)
                )
                write_text(path, ledger.model_dump_json(), private=True)
                log.info("Privacy budget: %g of %g spent", ledger.spent, noise.budget)
        answer = ledger.answers[question]
        scores = Scores(
            rows=answer.rows, accuracy=answer.correct / answer.rows, noise_scale=scale / answer.rows
        )
        return Message(pack(scores), reply_to=message)

    return mod


def discrete_laplace(key: bytes, scale: float) -> int:
    """A whole number k with probability proportional to exp(-|k| / scale), from 32 random bytes.

    Whole numbers, since the low bits of floating-point noise give the true value away.
    """
    up, down = (
        math.floor(-scale * math.log((int.from_bytes(half) + 1) / 2**128))
        for half in (key[:16], key[16:])
    )
    return up - down


def _most_rows_of_one_patient(shard: Shard) -> int:
    groups = [part.groups for part in (shard.train, shard.test) if part.groups is not None]
    return max((int(np.unique(of, return_counts=True)[1].max()) for of in groups), default=1)


def _question(message: Message, shard_sha256: str, epsilon: float) -> str:
    """A digest of all that the answer depends on."""
    parts = [shard_sha256, repr(epsilon), body_of(message, Evaluate).model_dump_json()]
    for key, record in sorted(message.content.array_records.items()):
        for name, array in sorted(record.items()):
            parts += [key, name, hashlib.sha256(array.data).hexdigest()]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _read(path: Path) -> _Ledger:
    try:
        return _Ledger.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return _Ledger(secret=secrets.token_hex(32), answers={})
    except ValidationError:
        log.error("%s is damaged. Restore it; or delete it, which renews the budget.", path)
        raise Refusal("its record of the privacy budget cannot be read; see its log") from None
