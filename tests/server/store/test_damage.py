"""Checkpoints stay small, and damage to them or to the store is named."""

import sqlite3
import threading
from contextlib import closing

import httpx
import pytest

from fedskew import Coordinator, InputError, JobError, MeasureSpec, TrainSpec
from fedskew.local.embedded import embedded_server
from fedskew_server.coordinator.service import Settings
from tests.cluster import Gate, comparable
from tests.support import wait_until, write_blobs

pytestmark = pytest.mark.slow


def stopped_in_round(number, spec, coordinator, clients, folder):
    """A cancelled job, and its checkpoints with the newest last."""
    gate, shards = Gate(nth=number), write_blobs(folder / "shards", clients=2)
    clients.start("client-00", shards["client-00"])
    clients.start("client-01", shards["client-01"], mods=[gate])
    job = coordinator.submit(spec)
    assert gate.reached.wait(60)
    coordinator.cancel(job.id)
    gate.open.set()
    return job, sorted(folder.rglob("*.checkpoint"), key=lambda path: path.stat().st_mtime_ns)


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


HARM = {
    "cut": lambda path: path.write_bytes(path.read_bytes()[:99]),
    "one bit": flip_last_byte,
    "gone": lambda path: path.unlink(),
}


def test_a_checkpoint_does_not_grow_with_the_rounds(server, coordinator, clients, tmp_path):
    sizes, record = [], server.core.store.record

    def measured(*event):
        record(*event)
        sizes.append(max((p.stat().st_size for p in tmp_path.rglob("*.checkpoint")), default=0))

    server.core.store.record = measured
    clients.start_all(write_blobs(tmp_path / "shards", clients=1))
    result = coordinator.train(rounds=20, epochs=1)
    assert [played.round for played in result.rounds] == list(range(1, 21))
    assert sizes[-1] - sizes[5] < 200


def test_nor_with_the_origins_of_a_measurement(coordinator, clients, tmp_path):
    shards, gate = write_blobs(tmp_path / "shards", clients=12, rows=20), threading.Event()
    spec, trained = MeasureSpec(origins="all", min_steps=0, epochs=1), []

    def hold_the_eleventh(message, context, call_next):
        trained.extend([1] * (message.metadata.message_type == "train"))
        if len(trained) == 11:
            gate.wait(60)
        return call_next(message, context)

    for name, shard in shards.items():
        clients.start(name, shard, mods=[hold_the_eleventh])
    job = coordinator.submit(spec)
    wait_until(lambda: len(trained) == 11)
    coordinator.cancel(job.id)
    gate.set()
    earlier, last = sorted(path.stat().st_size for path in tmp_path.rglob("*.checkpoint"))
    assert last - earlier < 200
    resumed = coordinator.wait(coordinator.resume(job.id).id)
    assert comparable(resumed) == comparable(coordinator.wait(coordinator.submit(spec).id))


@pytest.mark.parametrize(
    ("harm", "files", "told"),
    [*((harm, 1, "from the one before") for harm in HARM), ("cut", 2, "starts over")],
)
def test_a_damaged_checkpoint_costs_only_time(harm, files, told, coordinator, clients, tmp_path):
    spec = TrainSpec(rounds=5, epochs=1, strategy="scaffold")
    job, checkpoints = stopped_in_round(4, spec, coordinator, clients, tmp_path)
    for path in checkpoints[-files:]:
        HARM[harm](path)
    events = []
    resumed = coordinator.wait(coordinator.resume(job.id).id, events.append)
    assert comparable(resumed) == comparable(coordinator.wait(coordinator.submit(spec).id))
    assert [told in event.text for event in events if event.kind == "damaged"] == [True]


@pytest.fixture
def used(tmp_path):
    """The settings of a server that has a member and some jobs, and is stopped."""
    settings = Settings(tmp_path / "used")
    with embedded_server(settings) as server, Coordinator(server.url, server.token) as coordinator:
        coordinator.invite("site")
        with pytest.raises(JobError):
            coordinator.train(wait=0)
    return settings


def overwrite_table(path, table):
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        (page,) = database.execute(query, [table]).fetchone()
    with path.open("rb+") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)


@pytest.mark.parametrize("table", ["jobs", "events", "certificates"])
def test_a_store_with_a_damaged_page_does_not_start(table, used):
    overwrite_table(used.state / "store.sqlite", table)
    with pytest.raises(InputError, match=r"is damaged .* backup"), embedded_server(used):
        pass


@pytest.mark.parametrize("empty", [lambda path: path.write_bytes(b""), lambda path: path.unlink()])
def test_an_emptied_store_does_not_start(empty, used):
    empty(used.state / "store.sqlite")
    for _ in range(2):  # The first try must not make it look new.
        with pytest.raises(InputError, match=r"empty or gone.* backup"), embedded_server(used):
            pass


@pytest.mark.parametrize("spec", ["{", '{"kind": "train", "rounds": "many"}'])
def test_a_server_that_cannot_read_its_next_job_says_so(spec, used):
    with closing(sqlite3.connect(used.state / "store.sqlite")) as database, database:
        database.execute("UPDATE jobs SET state = 'queued', spec = ?", [spec])
    with embedded_server(used) as server, httpx.Client(trust_env=False) as http:
        wait_until(lambda: http.get(f"{server.url}/healthz").status_code == 503, 10)
        assert http.get(f"{server.url}/readyz").status_code == 503
        assert server.core.runner.alive
        if spec == "{":
            assert "is damaged" in http.get(f"{server.url}/healthz").json()["detail"]
