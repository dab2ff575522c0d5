"""The parts of Flower's `Grid` that follow from pushing and pulling."""

import time
from collections.abc import Iterable
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

_DEFAULT_TIMEOUT = 3600.0  # Flower's own default is to wait for ever.


class BaseGrid(Grid):
    _run: Any = None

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
        pending = set(self.push_messages(messages))
        deadline = time.monotonic() + (_DEFAULT_TIMEOUT if timeout is None else timeout)
        replies: list[Message] = []
        while True:
            replies += self.pull_messages(sorted(pending))
            pending -= {reply.metadata.reply_to_message_id for reply in replies}
            if not pending or time.monotonic() >= deadline:
                return replies
            time.sleep(0.01)
