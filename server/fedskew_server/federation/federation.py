"""Named clients over any Flower `Grid`: deadlines, quorum, cancellation and checked replies."""

import logging
import math
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from flwr.app import ArrayRecord, Message
from flwr.serverapp import Grid
from pydantic import ValidationError

from fedskew_common.base.errors import JobError
from fedskew_common.base.logs import printable
from fedskew_common.models.weights import Layout, Weights, layout_bytes
from fedskew_common.queries.messages import REFUSED, Describe, Identify, Request
from fedskew_common.specs import Patience
from fedskew_common.wire.flower_internals import allow_messages
from fedskew_common.wire.records import body_of, from_record, pack, to_record

T = TypeVar("T")
Cause = Literal["absent", "late", "refused", "failed", "invalid"]

INVALID = 102
"""The error code with which a grid stands in for a reply that it could not accept."""

_POLL_SECONDS = 0.1
_DESCRIPTION_BYTES = 16 * 2**20

log = logging.getLogger(__name__)


class Cancelled(Exception):
    """The job was cancelled, or the server is stopping."""


class BelowQuorum(JobError):
    def __init__(self, message: str, may_pass: bool) -> None:
        super().__init__(message)
        self.may_pass = may_pass
        """Whether waiting can help: enough of the clients were only absent or late."""


class LiveGrid(Grid):
    """What a grid can add when it holds the connections itself."""

    @abstractmethod
    def names(self) -> dict[str, int]:
        """Node ids by authenticated name."""

    @abstractmethod
    def push_messages(
        self, messages: Iterable[Message], reply_limit: int | None = None
    ) -> Iterable[str]:
        """Replies of more than `reply_limit` bytes are dropped as they arrive."""

    @abstractmethod
    def wait(self, message_id: str, seconds: float) -> bool:
        """Whether the reply is there within `seconds`."""

    @abstractmethod
    def withdraw(self, message_ids: Iterable[str]) -> None:
        """Stop the clients' work on these, and ignore their replies."""


@dataclass(frozen=True)
class Call:
    request: Request
    arrays: Mapping[str, Weights] = field(default_factory=dict)
    returns: Mapping[str, Layout] = field(default_factory=dict)
    """The array records that the reply must hold."""
    check: Callable[[Any], None] | None = None
    """Raises ValueError on a reply body that cannot be true."""
    expand: Callable[[dict[str, Weights]], dict[str, Weights]] = dict
    """Undoes the compression of the reply's arrays, or raises ValueError."""


@dataclass(frozen=True)
class Answer:
    client: str
    body: Any
    arrays: dict[str, Weights]
    upload_bytes: int
    download_bytes: int


@dataclass(frozen=True)
class _Sent:
    call: Call
    node: int
    message_id: str
    array_bytes: int


class _Miss(Exception):
    def __init__(self, cause: Cause, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause


_NOT_CONNECTED = _Miss("absent", "it is not connected")


class Federation:
    def __init__(
        self,
        grid: Grid,
        patience: Patience,
        cancelled: threading.Event | None = None,
        on_miss: Callable[[str, Cause, str], None] = lambda client, cause, reason: None,
        on_wait: Callable[[str], None] = log.info,
    ) -> None:
        allow_messages()
        self.patience = patience
        self.missing: dict[str, str] = {}
        """Why each client that missed a request last did so."""
        self.causes: dict[str, Cause] = {}
        self._grid = grid
        self._cancelled = cancelled or threading.Event()
        self._on_miss = on_miss
        self._on_wait = on_wait
        self._identified: dict[int, str | None] = {}

    def gather(self, least: int) -> list[str]:
        """The clients present, in name order, once there are enough to start."""
        wanted = max(self.patience.min_clients or 0, least)
        # Only an explicit min_clients says that more are on their way.
        seconds = self.patience.wait if self.patience.min_clients else min(self.patience.wait, 5)
        give_up = time.monotonic() + seconds
        if len(self._nodes()) < wanted:
            self._on_wait(f"Waiting up to {seconds:g} s for {wanted} or more clients")
        while len(nodes := self._nodes()) < wanted:
            if time.monotonic() >= give_up:
                remedy = (
                    "Add some with `fedskew invite` and `fedskew client`, then resume the job."
                    if isinstance(self._grid, LiveGrid)
                    else f"{list_reasons(self.missing) or 'Start more SuperNodes'}."
                )
                raise JobError(f"{_connected(len(nodes))}, and this job needs {wanted}. {remedy}")
            self._sleep(_POLL_SECONDS)
        return sorted(nodes)

    def present(self) -> set[str]:
        return set(self._nodes())

    def quorum_of(self, asked: int) -> int:
        return max(math.ceil(round(self.patience.quorum * asked, 9)), 1)

    def require_quorum(self, clients: list[str]) -> None:
        """Raise BelowQuorum unless enough of them are present."""
        absent = dict.fromkeys(set(clients) - self.present(), _NOT_CONNECTED)
        if len(clients) - len(absent) < (least := self.quorum_of(len(clients))):
            raise _below_quorum(len(clients), least, absent)

    def ask(self, calls: Mapping[str, Call], least: int | None = None) -> Iterator[Answer]:
        """Send all the calls at once, and yield the valid answers one at a time, in name order.

        Raises BelowQuorum at the end if fewer than `least` (by default, the quorum) answered.
        """
        least = self.quorum_of(len(calls)) if least is None else least
        nodes = self._nodes()
        present = {name: nodes[name] for name in sorted(calls) if name in nodes}
        misses = dict.fromkeys(calls.keys() - present, _NOT_CONNECTED)
        answered = 0
        if len(present) >= least:
            deadline = time.monotonic() + self.patience.deadline
            pending = self._push(present, calls)
            try:
                for name in present:
                    try:
                        answer = self._answer(name, pending[name], deadline)
                    except _Miss as miss:
                        # A copy, as the traceback would keep the bad reply in memory.
                        misses[name] = _Miss(miss.cause, str(miss))
                        continue
                    answered += 1
                    yield answer
            finally:
                if isinstance(self._grid, LiveGrid):
                    self._grid.withdraw(sent.message_id for sent in pending.values())
        for name in sorted(misses):
            self.leave_out(name, str(misses[name]), misses[name].cause)
        if answered < least:
            raise _below_quorum(len(calls), least, misses)

    def insist(self, attempt: Callable[[], T]) -> T:
        """Repeat `attempt` while it falls below quorum, for as long as the job may wait."""
        give_up, pause = None, 0.25
        while True:
            known = dict(self.missing)
            try:
                return attempt()
            except BelowQuorum as error:
                if not error.may_pass:
                    raise
                if give_up is None:
                    give_up = time.monotonic() + self.patience.wait
                    self._on_wait(f"{error} Waiting up to {self.patience.wait:g} s")
                if time.monotonic() >= give_up:
                    raise JobError(
                        f"{error} That lasted {self.patience.wait:g} s. Bring the clients back and"
                        " resume the job, or start one with a lower quorum or a longer deadline."
                    ) from error
                self.missing = known  # The failed attempt counts for nothing.
                self._sleep(min(pause, give_up - time.monotonic()))
                pause = min(2 * pause, 5)

    def leave_out(self, client: str, reason: str, cause: Cause = "refused") -> None:
        self.missing[client] = reason
        self.causes[client] = cause
        self._on_miss(client, cause, reason)

    def _nodes(self) -> dict[str, int]:
        if isinstance(self._grid, LiveGrid):
            return self._grid.names()
        online = set(self._grid.get_node_ids())
        # A node that comes back is asked anew, in case it had failed to answer.
        self._identified = {n: name for n, name in self._identified.items() if n in online}
        self._identify({f"node {node}": node for node in sorted(online - self._identified.keys())})
        # Of two with one name the earlier counts, so a restarted site takes over once it is gone.
        return {name: node for node, name in reversed(self._identified.items()) if name}

    def _identify(self, nodes: dict[str, int]) -> None:
        call, deadline = Call(Identify()), time.monotonic() + self.patience.deadline
        for key, sent in self._push(nodes, dict.fromkeys(nodes, call)).items():
            name = None
            try:
                name = self._answer(key, sent, deadline).body.name
                if name in self._identified.values():
                    self.leave_out(key, f"another node is called {name}; give each its own name")
            except _Miss as miss:
                self.leave_out(key, str(miss), miss.cause)
            self._identified[sent.node] = name

    def _push(self, nodes: Mapping[str, int], calls: Mapping[str, Call]) -> dict[str, _Sent]:
        if not nodes:
            return {}
        records: dict[int, ArrayRecord] = {}
        messages = []
        for name, node in nodes.items():
            call = calls[name]
            for weights in call.arrays.values():
                if id(weights) not in records:
                    records[id(weights)] = to_record(weights)
            arrays = {key: records[id(weights)] for key, weights in call.arrays.items()}
            messages.append(Message(pack(call.request, arrays), node, call.request.message_type))
        sizes = list(map(_array_bytes, messages))
        if isinstance(self._grid, LiveGrid):
            ids = self._grid.push_messages(messages, max(map(_reply_limit, calls.values())))
        else:
            ids = self._grid.push_messages(messages)
        return {
            name: _Sent(calls[name], nodes[name], message_id, size)
            for name, message_id, size in zip(nodes, ids, sizes, strict=True)
        }

    def _answer(self, client: str, sent: _Sent, deadline: float) -> Answer:
        reply = self._pull(sent.message_id, sent.node, deadline)
        return Answer(client, *_accept(reply, sent.call), _array_bytes(reply), sent.array_bytes)

    def _pull(self, message_id: str, node: int, deadline: float) -> Message:
        started = time.monotonic()
        while True:
            self._sleep(0)
            try:
                for reply in self._grid.pull_messages([message_id]):
                    return reply
            except (ValueError, LookupError) as error:  # From Flower's decoder, on a SuperLink.
                raise _Miss("invalid", "its reply was dropped: Flower cannot read it") from error
            if time.monotonic() >= deadline:
                raise _Miss("late", f"it did not answer within {self.patience.deadline:g} s")
            if isinstance(self._grid, LiveGrid):
                if self._grid.wait(message_id, _POLL_SECONDS):
                    continue
            else:
                # Each look costs a SuperLink two requests, so a long wait has fewer.
                self._sleep(min(_POLL_SECONDS + (time.monotonic() - started) / 10, 1))
            if node not in self._grid.get_node_ids():
                raise _Miss("absent", "its connection was lost")

    def _sleep(self, seconds: float) -> None:
        if self._cancelled.wait(max(seconds, 0)):
            raise Cancelled


def _connected(count: int) -> str:
    return "One client is connected" if count == 1 else f"{count or 'No'} clients are connected"


def _reply_limit(call: Call) -> int:
    body = _DESCRIPTION_BYTES if isinstance(call.request, Describe) else 2**16
    return body + sum(layout_bytes(layout) + 1024 * len(layout) for layout in call.returns.values())


def _array_bytes(message: Message) -> int:
    return sum(record.count_bytes() for record in message.content.array_records.values())


def _accept(reply: Message, call: Call) -> tuple[Any, dict[str, Weights]]:
    if reply.has_error():
        causes: dict[int, Cause] = {REFUSED: "refused", INVALID: "invalid"}
        raise _Miss(causes.get(reply.error.code, "failed"), printable(reply.error.reason or ""))
    try:
        if set(reply.content) != {"body", *call.returns}:
            raise ValueError("it holds other records than were asked for")
        if set(reply.content.array_records) != set(call.returns):
            raise ValueError("it holds other arrays than were asked for")
        body = body_of(reply, call.request.reply)
        if call.check:
            call.check(body)
        records = reply.content.array_records
        arrays = {key: from_record(records[key], layout) for key, layout in call.returns.items()}
        return body, call.expand(arrays)
    except ValueError as error:
        raise _Miss("invalid", f"its reply was dropped: {printable(_problem(error))}") from error


def _problem(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()


def _below_quorum(asked: int, least: int, misses: Mapping[str, _Miss]) -> BelowQuorum:
    for_good = sum(miss.cause not in ("absent", "late") for miss in misses.values())
    return BelowQuorum(
        f"Only {asked - len(misses)} of {asked} clients can take part, and {least} must"
        f" ({list_reasons({name: str(miss) for name, miss in misses.items()})}).",
        may_pass=asked - for_good >= least,
    )


def list_reasons(reasons: Mapping[str, str]) -> str:
    """Such as "a, b: it is not connected; c: ...", short even for hundreds of clients."""
    clients: dict[str, list[str]] = {}
    for name, reason in sorted(reasons.items()):
        clients.setdefault(reason, []).append(name)
    return "; ".join(
        f"{', '.join(names[:3])}{f' and {len(names) - 3} more' * (len(names) > 3)}: {reason}"
        for reason, names in list(clients.items())[:5]
    )
