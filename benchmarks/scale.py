"""The server's memory and open files with many clients, large models and many rounds.

    python -m benchmarks.scale [clients | size | large | rounds]

The clients are light: each has its own mTLS stream, and sends back the model that it got.
"""

import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from flwr.app import Message

from fedskew_client.link.connection import Connection
from fedskew_client.link.route import Route
from fedskew_common import __version__
from fedskew_common.models.weights import Tensor
from fedskew_common.queries.base import Done
from fedskew_common.queries.introduction import Abilities, Describe, Description
from fedskew_common.queries.models import Initialize, Train, Trained
from fedskew_common.task.schema import Task
from fedskew_common.task.scores import Scores
from fedskew_common.wire.records import pack, to_record
from tests.cluster import ServerProcess, spawn
from tests.support import request_of, wait_until

MB = 2**20


def echo_app(megabytes):
    layout = [
        Tensor(name=f"w{i}", shape=(int(megabytes * MB / 40),), dtype="float32") for i in range(10)
    ]
    description = Description(
        name="light",
        device="cpu",
        versions={"fedskew": __version__},
        task=Task(kind="image", classes=["a", "b"], size=(8, 8), channels=1),
        model="echo",
        layout=layout,
        train_rows=100,
        test_rows=100,
        test_groups=100,
        concentration=0,
    )

    def app(message, context):
        match request_of(message):
            case Describe():
                content = pack(description)
            case Initialize():
                weights = {tensor.name: np.ones(tensor.shape, np.float32) for tensor in layout}
                content = pack(Done(), {"model": to_record(weights)})
            case Train():
                trained = Trained(rows=100, steps=1, loss=1, seconds=0)
                content = pack(trained, {"model": message.content["model"]})
            case _:
                content = pack(Scores(rows=100, accuracy=0.5))
        return Message(content, reply_to=message)

    app.abilities = Abilities()  # Only the first queries, so that it is asked no others.
    return app


@contextmanager
def light_federation(clients, megabytes):
    app, worker = echo_app(megabytes), ThreadPoolExecutor(1)
    with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder, "server")) as server:
        kits = [server.coordinator.invite(f"light-{number:03}") for number in range(clients)]
        connections = [Connection(Route(kit, Path(folder)), app, "cpu", worker) for kit in kits]
        running = [spawn(connection.run(120)) for connection in connections]
        wait_until(lambda: all(connection.connected for connection in connections), 180)
        yield server.coordinator, psutil.Process(server.process.pid)
        for future in running:
            future.cancel()


def peak(clients, megabytes, rounds):
    with light_federation(clients, megabytes) as (coordinator, server):
        idle = most = server.memory_info().rss
        ended = threading.Event()

        def watch():
            nonlocal most
            while not ended.wait(0.02):
                most = max(most, server.memory_info().rss)

        threading.Thread(target=watch, daemon=True).start()
        started = time.monotonic()
        result = coordinator.train(rounds=rounds, quorum=1)
        ended.set()
        assert [played.trained for played in result.rounds] == [clients] * rounds
        print(
            f"{clients} clients, {megabytes:g} MB model, {rounds} rounds: idle {idle / MB:.0f} MB,"
            f" peak {most / MB:.0f} MB, {time.monotonic() - started:.0f} s",
            flush=True,
        )


def many_clients():
    peak(500, 0.25, 10)


def model_size():
    for megabytes in (10, 40):
        for clients in (4, 24):
            peak(clients, megabytes, 1)


def large_model():
    peak(2, 400, 1)


def many_rounds():
    with light_federation(10, 0.25) as (coordinator, server):

        def on_event(event):
            if event.kind == "round" and event.data["round"] in (100, 250, 500, 750, 1000):
                print(
                    f"round {event.data['round']}: {server.memory_info().rss / MB:.0f} MB,"
                    f" {server.num_fds()} open files",
                    flush=True,
                )

        coordinator.train(rounds=1000, on_event=on_event)


if __name__ == "__main__":
    parts = {
        "clients": many_clients,
        "size": model_size,
        "large": large_model,
        "rounds": many_rounds,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
