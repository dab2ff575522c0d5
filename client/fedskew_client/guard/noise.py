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
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from filelock import FileLock
from flwr.app import ArrayRecord
from pydantic import Field, ValidationError, model_validator

from fedskew_client.data import Shard
from fedskew_client.refusal import Refusal
from fedskew_client.site import Site
from fedskew_common.base.files import write_text
from fedskew_common.base.schema import Schema
from fedskew_common.queries.base import Query
from fedskew_common.task.scores import Scores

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


def noisy_scores(
    noise: Noise,
    site: Site,
    request: Query,
    records: Mapping[str, ArrayRecord],
    exact: Callable[[], Any],
) -> Scores:
    """A noisy accuracy in place of the exact scores, for as long as the budget lasts."""
    shard, path = site.shard, site.state / LEDGER_FILE
    if (main := shard.task.labels.scores[0]).name != "accuracy":
        raise Refusal(f"its policy asks for noise, which accuracy can have but not {main.title}")
    question = _question(request, records, shard.sha256, noise.epsilon)
    scale = _most_rows_of_one_patient(shard) / noise.epsilon
    site.state.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
        ledger = _read(path)
        if question not in ledger.answers:
            if ledger.spent + noise.epsilon > noise.budget * (1 + 1e-9):
                raise Refusal("its privacy budget is spent")
            scores = exact()
            key = hmac.digest(bytes.fromhex(ledger.secret), question.encode(), "sha256")
            correct = round(scores.accuracy * scores.rows) + discrete_laplace(key, scale)
            ledger.answers[question] = _Answer(
                epsilon=noise.epsilon, rows=scores.rows, correct=min(max(correct, 0), scores.rows)
            )
            write_text(path, ledger.model_dump_json(), private=True)
            log.info("Privacy budget: %g of %g spent", ledger.spent, noise.budget)
    answer = ledger.answers[question]
    return Scores(
        rows=answer.rows, accuracy=answer.correct / answer.rows, noise_scale=scale / answer.rows
    )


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


def _question(
    request: Query, records: Mapping[str, ArrayRecord], shard_sha256: str, epsilon: float
) -> str:
    """A digest of all that the answer depends on."""
    parts = [shard_sha256, repr(epsilon), request.model_dump_json()]
    for key, record in sorted(records.items()):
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
