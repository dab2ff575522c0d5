"""A `Grid` that calls ClientApps in this process: for tests, and for studies of many splits."""

from collections.abc import Iterable, Sequence

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedskew_common.wire.flower_internals import assign_id
from fedskew_server.grid.base import BaseGrid


class MemoryGrid(BaseGrid):
    def __init__(self, apps: Sequence[ClientApp]) -> None:
        self.apps = dict(enumerate(apps, start=1))
        self._pushed: dict[str, Message] = {}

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
