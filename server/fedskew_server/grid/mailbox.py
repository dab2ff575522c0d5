"""The mailbox between jobs and the clients' streams."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flwr.app import Error, Message

from fedskew_common.base.seeds import derive_seed
from fedskew_common.wire.flower_internals import assign_id, deserialise, serialise
from fedskew_common.wire.frames import Frame, Hello, Kind
from fedskew_server.grid.fleet import INVALID, Fleet, Node

MAX_MESSAGE_BYTES = 2**31 - 1
_IN_MEMORY_BYTES = 2**15  # Scores and small sums are not worth a file.
_WAIT_SECONDS = 0.1


@dataclass
class Exchange:
    """One request, and its reply as far as it has come. Replies wait their turn on disk."""

    request: Message
    parts: list[bytes]
    limit: int
    spool: Path
    pushed: float = field(default_factory=time.monotonic)
    attempt: int = 0
    """Counts the streams that the request has been sent over. Each starts the reply anew."""
    received: int = 0
    whole: bytes | None = None
    problem: str | OSError | None = None
    done: threading.Event = field(default_factory=threading.Event)

    _begun: int = 0
    _writing: threading.Lock = field(default_factory=threading.Lock)

    def needs_disk(self, frame: Frame) -> bool:
        whole = self.received == 0 and frame.kind is Kind.LAST_CHUNK
        return not whole or len(frame.payload) > _IN_MEMORY_BYTES

    def take(self, frame: Frame, attempt: int) -> None:
        """A chunk of a broken stream may still be on its way here, after the next has begun."""
        with self._writing:
            if self.done.is_set() or attempt != self.attempt:
                return
            if self._begun != attempt:
                self._begun, self.received = attempt, 0
            self._take(frame)

    def _take(self, frame: Frame) -> None:
        first, on_disk = self.received == 0, self.needs_disk(frame)
        self.received += len(frame.payload)
        if self.received > self.limit:
            self.problem = f"it is larger than the {self.limit:,} bytes that it may be"
        elif not on_disk:
            self.whole = frame.payload
        else:
            try:
                with self.spool.open("wb" if first else "ab") as file:
                    file.write(frame.payload)
            except OSError as error:
                self.problem = error
        if frame.kind is Kind.LAST_CHUNK or self.problem:
            self.done.set()

    def discard(self) -> None:
        self.done.set()
        with self._writing:
            self.spool.unlink(missing_ok=True)

    def reply(self) -> Message:
        """Only the content is the client's word: who answers what is known from the stream."""
        if isinstance(self.problem, OSError):
            raise self.problem
        if self.problem is None:
            data = self.spool.read_bytes() if self.whole is None else self.whole
            try:
                sent = deserialise(data)
                if sent.has_error():
                    return Message(sent.error, reply_to=self.request)
                return Message(sent.content, reply_to=self.request)
            except Exception:  # Whatever Flower's decoder makes of hostile bytes.
                self.problem = "it is not a Flower message"
        error = Error(INVALID, f"its reply was dropped: {self.problem}")
        return Message(error, reply_to=self.request)


Send = Callable[[Exchange | Frame], None]


@dataclass
class Peer:
    name: str
    hello: Hello | None = None
    send: Send | None = None
    """None while it is not connected."""
    lost_at: float | None = None
    train_seconds: float | None = None
    exchanges: dict[str, Exchange] = field(default_factory=dict)


class Mailbox(Fleet):
    """A client whose link broke counts as present for `grace` seconds, and its requests wait.

    The event loop takes the lock too, so no disk work is done under it.
    """

    remedy = "Add some with `fedskew invite` and `fedskew client`, then resume the job."

    def __init__(self, spool: Path, grace: float, members: Callable[[], set[str]]) -> None:
        self._members = members
        self._spool = spool
        self._grace = grace
        self._lock = threading.RLock()
        self._peers: dict[int, Peer] = {}
        self._owners: dict[str, Peer] = {}

    def peer(self, name: str) -> Peer:
        with self._lock:
            return self._peers.setdefault(derive_seed("node", name), Peer(name))

    def nodes(self) -> list[Node]:
        since = time.monotonic() - self._grace
        with self._lock:
            return [
                Node(number, peer.name, peer.hello.abilities if peer.hello else None)
                for number, peer in self._peers.items()
                if peer.send or (peer.lost_at is not None and peer.lost_at > since)
            ]

    def process(self, node: int) -> str:
        with self._lock:
            hello = self._peers[node].hello
        return hello.instance if hello else ""

    def revoked(self, names: Iterable[str]) -> set[str]:
        asked = set(names)
        return asked and asked - self._members()

    def push(self, messages: Sequence[Message], reply_limit: int) -> list[str]:
        limit = min(reply_limit, MAX_MESSAGE_BYTES)
        shared: dict[tuple[str, int], bytes] = {}
        ids = []
        for message in messages:
            message_id = assign_id(message)
            ids.append(message_id)
            exchange = Exchange(
                message, serialise(message, shared), limit, self._spool / message_id
            )
            with self._lock:
                peer = self._owners[message_id] = self._peers[message.metadata.dst_node_id]
                peer.exchanges[message_id] = exchange
                if peer.send:
                    peer.send(exchange)
        return ids

    def pull(self, message_id: str) -> Message | None:
        exchange = self._exchange(message_id)
        if not (exchange and exchange.done.is_set()):
            return None
        reply = exchange.reply()
        self.withdraw([message_id])
        return reply

    def wait(self, message_id: str, waited: float) -> bool:
        exchange = self._exchange(message_id)
        return exchange is not None and exchange.done.wait(_WAIT_SECONDS)

    def withdraw(self, message_ids: Iterable[str]) -> None:
        for message_id in message_ids:
            with self._lock:
                if not (peer := self._owners.pop(message_id, None)):
                    continue
                exchange = peer.exchanges.pop(message_id)
                exchange.done.set()
                if peer.send:
                    peer.send(Frame(Kind.CANCEL, message_id))
            exchange.discard()

    def attach(self, name: str, hello: Hello, send: Send) -> list[str]:
        """Route a client's requests to a new stream. Returns those that it still has to answer."""
        with self._lock:
            peer = self.peer(name)
            peer.hello, peer.send, peer.lost_at = hello, send, None
            unanswered = {key: e for key, e in peer.exchanges.items() if not e.done.is_set()}
            for exchange in unanswered.values():
                exchange.attempt += 1
                send(exchange)
            return list(unanswered)

    def detach(self, name: str, *, expect_back: bool) -> None:
        with self._lock:
            peer = self.peer(name)
            peer.send, peer.lost_at = None, time.monotonic() if expect_back else None

    async def receive(self, peer: Peer, frame: Frame) -> bool:
        """Take part of a reply. False if it is late, repeated, or to another client's request."""
        exchange = peer.exchanges.get(frame.message_id)
        if exchange is None or exchange.done.is_set():
            return False
        if frame.kind is Kind.LAST_CHUNK and exchange.request.metadata.message_type == "train":
            peer.train_seconds = time.monotonic() - exchange.pushed
        if exchange.needs_disk(frame):
            await asyncio.to_thread(exchange.take, frame, exchange.attempt)
        else:
            exchange.take(frame, exchange.attempt)
        return True

    def _exchange(self, message_id: str) -> Exchange | None:
        with self._lock:
            peer = self._owners.get(message_id)
            return peer.exchanges[message_id] if peer else None
