"""A `Grid` that calls ClientApps in this process: for tests, and for studies of many splits."""

from collections.abc import Iterable, Sequence
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fedskew_common.wire.flower_internals import assign_id


class MemoryGrid(Grid):
    _run: Any = None

    def __init__(self, apps: Sequence[ClientApp]) -> None:
        self.apps = dict(enumerate(apps, start=1))
        self._pushed: dict[str, Message] = {}

    def set_run(self, run: Any) -> None:
        self._run = run

    @property
    def run(self) -> Any:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return list(self.pull_messages(self.push_messages(messages)))

    def get_node_ids(self) -> Iterable[int]:
        return list(self.apps)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        pushed = {assign_id(message): message for message in messages}
        self._pushed.update(pushed)
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        for message_id in message_ids:
            message = self._pushed.pop(message_id)
            node = message.metadata.dst_node_id
            yield self.apps[node](message, Context(1, node, {}, RecordDict(), {}))
