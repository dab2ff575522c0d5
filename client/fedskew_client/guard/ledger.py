"""The site's record of all that it has sent under differential privacy, over every job.

A cost is written before the rows are touched, and what was sent before it leaves. So a kill at any
moment leaves the record at or above the truth.
"""

import hmac
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import Field, ValidationError

from fedskew_client.guard.accountant import Cost, epsilon_of
from fedskew_client.guard.draws import Draws
from fedskew_client.guard.secret import site_key
from fedskew_client.learners.base import Records
from fedskew_client.refusal import Refusal
from fedskew_common.base.errors import FedskewError
from fedskew_common.base.files import write_text
from fedskew_common.base.schema import Schema, Word
from fedskew_common.models.privacy import DELTA, DELTAS, Privacy
from fedskew_common.models.state import State
from fedskew_common.models.weights import weights_sha256

LEDGER_FILE = "private-training.json"
LAST_REPLY_FILE = "private-reply.safetensors"
MAX_REPLIES = 100_000
_LOCK_SECONDS = 60
_ROUNDING = 1 + 1e-9

log = logging.getLogger(__name__)


class Cap(Schema):
    """The site trains only in private, and all its jobs together stay within this."""

    epsilon: float = Field(gt=0)
    delta: float = Field(DELTA, ge=DELTAS[0], le=DELTAS[1])


class Entry(Cost):
    jobs: list[Word] = []
    """Those that asked for it."""
    sent: str | None = None
    """A hash of the reply, once there is one."""


class Record(Schema):
    version: Literal[1] = 1
    epsilon: float = 0
    """Of all the entries together, for people to read. It is worked out anew each time."""
    delta: float = DELTA
    entries: dict[str, Entry] = {}
    """By question and attempt, which name the noise."""

    def of_job(self, job: str) -> list[Entry]:
        return [entry for entry in self.entries.values() if job in entry.jobs]


def read_record(state: Path) -> Record:
    path = state / LEDGER_FILE
    try:
        return Record.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return Record()
    except ValidationError:
        log.error("%s is damaged, or is a newer fedskew's. Restore it, or upgrade.", path)
        raise Refusal("its ledger of private training cannot be read; see its log") from None


class Ledger:
    def __init__(self, state: Path, privacy: Privacy, cap: Cap | None) -> None:
        self._state = state
        self._privacy = privacy
        self._cap = cap

    def release(
        self, question: str, cost: Cost, plan: Sequence[Cost], answer: Callable[[Draws], Records]
    ) -> Records:
        """The reply, once it is paid for. `plan` is all that the job is expected to cost."""
        entries, attempt = read_record(self._state).entries, 0
        while f"{question}-{attempt + 1}" in entries:
            attempt += 1
        name = f"{question}-{attempt}"
        if name in entries and (sent := entries[name].sent):
            reply = self._last_reply(sent) or answer(self._draws(name))
            if _digest(reply) == sent:
                self._charge(name, cost, plan)
                return reply
            # Two replies with the same noise would cancel it. So this one is dropped unseen.
            log.warning("A repeated request gave another result here, so it is paid for anew")
            name = f"{question}-{attempt + 1}"
        self._charge(name, cost, plan)
        reply = answer(self._draws(name))
        with self._changing() as entries:
            if entries[name].sent not in (None, sent := _digest(reply)):
                raise Refusal("it was asked this twice at once, and has answered already")
            entries[name] = entries[name].model_copy(update={"sent": sent})
            State(reply).save(self._state / LAST_REPLY_FILE)
        return reply

    def _charge(self, name: str, cost: Cost, plan: Sequence[Cost]) -> None:
        job = self._privacy.job
        with self._changing() as entries:
            if sum(len(entry.jobs) for entry in entries.values()) >= MAX_REPLIES:
                raise Refusal(f"its ledger of private training is full, at {MAX_REPLIES:,} replies")
            if name not in entries:
                self._require_room(Record(entries=entries), cost, plan)
            entry = entries.get(name) or Entry(**dict(cost))
            entries[name] = entry.model_copy(update={"jobs": sorted({*entry.jobs, job})})

    def _require_room(self, record: Record, cost: Cost, plan: Sequence[Cost]) -> None:
        privacy, cap = self._privacy, self._cap
        ours = [*record.of_job(privacy.job), cost]
        if epsilon_of(ours, privacy.delta) > privacy.epsilon * _ROUNDING:
            raise Refusal("it has spent all of this job's epsilon")
        others = [entry for entry in record.entries.values() if privacy.job not in entry.jobs]
        # The plan too, so that nothing is spent on a job that the site could not finish.
        for costs in (plan, ours):
            if cap and epsilon_of([*others, *costs], cap.delta) > cap.epsilon * _ROUNDING:
                raise Refusal(
                    "this job would take it over its policy's cap on epsilon; lower --epsilon, or"
                    " have the site raise its cap"
                )

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Entry]]:
        path, delta = self._state / LEDGER_FILE, self._cap.delta if self._cap else DELTA
        try:
            self._state.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
                entries = read_record(self._state).entries
                yield entries
                total = epsilon_of(entries.values(), delta)
                record = Record(epsilon=total, delta=delta, entries=entries)
                write_text(path, record.model_dump_json(indent=1), private=True)
                _outlast_power_cuts(self._state)
        except OSError as error:
            log.error("Nothing private is sent until %s can be written: %s", path, error)
            raise Refusal("it cannot write its ledger of private training") from None

    def _draws(self, name: str) -> Draws:
        key = site_key(self._state, "private training")
        return Draws(hmac.digest(key, name.encode(), "sha256"))

    def _last_reply(self, sent: str) -> Records | None:
        """A resumed job asks for this one, and a GPU may not compute the same bits twice."""
        with suppress(OSError, FedskewError):
            reply = State.load(self._state / LAST_REPLY_FILE).arrays
            return reply if _digest(reply) == sent else None
        return None


def _digest(reply: Records) -> str:
    return weights_sha256({f"{key}/{n}": a for key in reply for n, a in reply[key].items()})


def _outlast_power_cuts(folder: Path) -> None:
    """A file's new name is on the disk only once its folder is."""
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
