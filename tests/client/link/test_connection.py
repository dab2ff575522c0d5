import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
from flwr.app import Message

from fedskew_client.app import SiteApp
from fedskew_client.link.connection import Connection
from fedskew_common.queries.base import FAILED
from fedskew_common.queries.introduction import Abilities, Identify, Identity, ListAbilities
from fedskew_common.wire.flower_internals import allow_messages, assign_id, deserialise, serialise
from fedskew_common.wire.frames import Frame, Kind
from fedskew_common.wire.records import body_of, pack
from tests.support import sites_of, write_blobs


class Stream:
    def __init__(self, frames):
        self._frames = iter(frames)

    async def read(self):
        frame = next(self._frames, None)
        return frame.encode() if frame else grpc.aio.EOF


def replies_to(frames, count, clients, tmp_path):
    (site,) = sites_of(write_blobs(tmp_path, clients=1), tmp_path)
    connection = Connection(clients.route("site"), SiteApp(site), "cpu", ThreadPoolExecutor(1))

    async def serve():
        outbox = asyncio.Queue()
        await connection._read(Stream(frames), outbox)
        ids = [await asyncio.wait_for(outbox.get(), 30) for _ in range(count)]
        return {i: deserialise(b"".join(connection._work[i].reply.result())) for i in ids}

    return asyncio.run(serve())


def test_chunks_of_several_requests_may_come_mixed(clients, tmp_path):
    allow_messages()
    halves = {}
    for query in (Identify(), ListAbilities(), Identify()):
        message = Message(pack(query), 1, query.message_type)
        key, data = assign_id(message), b"".join(serialise(message))
        halves[key] = Frame(Kind.CHUNK, key, data[:20]), Frame(Kind.LAST_CHUNK, key, data[20:])
    name, abilities, withdrawn = halves
    frames = [
        *(first for first, _ in halves.values()),
        Frame(Kind.CANCEL, withdrawn),
        halves[abilities][1],
        halves[name][1],
    ]
    replies = replies_to(frames, 2, clients, tmp_path)
    assert body_of(replies[name], Identity).name == "client-00"
    assert "train" in body_of(replies[abilities], Abilities).queries


def test_bytes_that_are_no_request_still_get_a_reply(clients, tmp_path):
    (reply,) = replies_to(
        [Frame(Kind.LAST_CHUNK, payload=b"\xff" * 9)], 1, clients, tmp_path
    ).values()
    assert (reply.error.code, "could not read" in reply.error.reason) == (FAILED, True)
