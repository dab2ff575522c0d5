"""Who is connected, on what device, and who is slow."""

import statistics
import time

from fedskew_common.base.logs import printable
from fedskew_common.results import ClientStatus
from fedskew_server.grid.mailbox import StreamGrid
from fedskew_server.store.jobs import Store
from fedskew_server.store.members import Members


def client_statuses(members: Members, grid: StreamGrid, store: Store) -> list[ClientStatus]:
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
            device=printable(peer.hello.device) if peer.hello else None,
            version=printable(peer.hello.version) if peer.hello else None,
            train_rows=described.get(member.name, {}).get("train_rows"),
            train_seconds=peer.train_seconds,
            slow=(peer.train_seconds or 0) > max(2 * usual, usual + 1),
            certificate_expires=member.certificate_expires,
        )
        for member, peer in peers
    ]
