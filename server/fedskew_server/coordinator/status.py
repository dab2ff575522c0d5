"""Who is connected, on what device, and who is slow."""

import statistics
import time
from collections.abc import Mapping
from typing import Any

from fedskew_common.base.logs import printable
from fedskew_common.wire.frames import Hello
from fedskew_server.grid.mailbox import Mailbox
from fedskew_server.store.jobs import Store
from fedskew_server.store.members import Members
from fedskew_server.store.records import ClientStatus


def client_statuses(members: Members, grid: Mailbox, store: Store) -> list[ClientStatus]:
    peers = [(member, grid.peer(member.name)) for member in members.all()]
    enrolled = store.last_events("enrolled")
    described = enrolled[0].data["clients"] if enrolled else {}
    times = [peer.train_seconds for _, peer in peers if peer.train_seconds is not None]
    usual = statistics.median_low(times) if times else 0
    return [
        ClientStatus(
            name=member.name,
            connected=peer.send is not None,
            last_contact=time.time() if peer.send else member.last_contact,
            device=_device(peer.hello, described.get(member.name, {})),
            version=printable(peer.hello.version) if peer.hello else None,
            train_rows=described.get(member.name, {}).get("train_rows"),
            train_seconds=peer.train_seconds,
            slow=(peer.train_seconds or 0) > max(2 * usual, usual + 1),
            certificate_expires=member.certificate_expires,
        )
        for member, peer in peers
    ]


def _device(hello: Hello | None, described: Mapping[str, Any]) -> str | None:
    """A site with a table chooses its device only when a job first needs a model."""
    if hello is None:
        return None
    return described.get("device", "auto") if hello.device == "auto" else printable(hello.device)
