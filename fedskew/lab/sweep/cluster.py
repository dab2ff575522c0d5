"""A sweep's cells as Ray tasks. Ray places them, and runs those of a lost node again."""

import logging
import os
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedskew.lab.sweep.config import Cell
from fedskew.lab.sweep.running import Record, blank_record, each_split, run_split
from fedskew_common import __version__
from fedskew_common.base.errors import FedskewError, InputError
from fedskew_common.wire.addresses import Address

try:
    import ray
except ImportError:
    raise InputError("--ray needs the extra of that name: pip install '.[ray]'") from None

RETRIES = 3
_NO_NODE_SECONDS = 300

Running = dict[Any, Record]
"""Each task's result, and its cell's record so far."""


def run_on_ray(
    address: str,
    cells: Sequence[Cell],
    sources: Mapping[str, str | Path],
    device: str,
    workers: int,
) -> Iterator[Record]:
    """Splits are made here and travel with their cells, so the nodes need no data."""
    if ":" in device:
        raise InputError(f"Ray picks each cell's GPU. Give --device {device.partition(':')[0]}.")
    _connect(address)
    try:
        gpus = device == "cuda" or (device == "auto" and "GPU" in ray.cluster_resources())
        needs = {"CPU": workers, "GPU": int(gpus)}
        if not _room_for(needs):
            raise InputError(
                f"No node of the cluster has {workers} CPUs{' and a GPU' * gpus}, which each cell"
                " takes. Add one, or change --workers or --device."
            )
        device = "cpu" if device == "auto" and not gpus else device
        task = ray.remote(
            num_cpus=workers, num_gpus=int(gpus), max_retries=RETRIES, retry_exceptions=True
        )(_run_cell)
        running: Running = {}
        for shards, together in each_split(cells, sources):
            files = ray.put({path.name: path.read_bytes() for path in shards.iterdir()})
            for cell in together:
                started = task.remote(__version__, cell, files, device, workers)
                running[started] = blank_record(cell, shards)
            # Or every split of the sweep would be in the cluster's memory at once.
            while len(running) > 2 * _room_for(needs):
                yield _next_done(running, needs)
        while running:
            yield _next_done(running, needs)
    finally:
        ray.shutdown()


def _connect(address: str) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Ray's coming default, which it warns about until it is chosen.
    os.environ["RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"] = "0"
    try:
        if address != "auto":
            head = Address.parse(address)
            # Ray itself would try for minutes.
            socket.create_connection((head.host, head.port), 5).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except OSError as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error}). Start one with `ray start --head`, and"
            " run the sweep on that machine."
        ) from error


def _room_for(needs: Mapping[str, int]) -> int:
    """How many cells the living nodes can run at once."""
    return sum(
        int(min(node["Resources"].get(kind, 0) // count for kind, count in needs.items() if count))
        for node in ray.nodes()
        if node["Alive"]
    )


def _next_done(running: Running, needs: Mapping[str, int]) -> Record:
    last_node = time.monotonic()
    while not (done := ray.wait(list(running), timeout=10)[0]):
        if _room_for(needs):
            last_node = time.monotonic()
        elif time.monotonic() - last_node > _NO_NODE_SECONDS:
            raise FedskewError(
                f"For {_NO_NODE_SECONDS} s the cluster has had no node that can run a cell. Add"
                " one; the same command then goes on where it stopped."
            )
    blank = running.pop(done[0])
    try:
        return Record.model_validate_json(ray.get(done[0]))
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        return blank.model_copy(update={"error": f"It failed {RETRIES + 1} times on Ray: {cause}"})


def _run_cell(version: str, cell: Cell, files: dict[str, bytes], device: str, workers: int) -> str:
    if version != __version__:
        raise FedskewError(f"A node has fedskew {__version__}. Install {version} on all of them.")
    with tempfile.TemporaryDirectory(prefix="fedskew-") as scratch:
        shards = Path(scratch, "shards")
        shards.mkdir()
        for name, content in files.items():
            (shards / name).write_bytes(content)
        (record,) = run_split(shards, [cell], device=device, workers=workers)
    return record.model_dump_json()
