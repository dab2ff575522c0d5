"""What --secure costs on MNIST, in time and bytes, beside Flower's SecAgg+.

    python -m benchmarks.secure MNIST [ten | hundred | large]

MNIST is `mnist`, or a folder of its idx files. The server and all sites run in this process, on one
thread, and plain and secure rounds take turns. Flower's clients skip the training and send back the
same model, so compare the seconds that masking adds.
"""

import copy
import logging
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from flwr.app import Context, RecordDict
from flwr.client import ClientApp, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow

from fedskew import TrainSpec
from fedskew.lab.partition.folder import partition
from fedskew_client.app import SiteApp
from fedskew_client.data import find_shards
from fedskew_common.wire.flower_internals import serialise
from fedskew_server.federation.federation import Federation
from fedskew_server.grid.fleet import FlowerFleet
from fedskew_server.grid.memory import MemoryGrid
from fedskew_server.jobs.protocol import Assignment, run_to_end
from fedskew_server.jobs.registry import find_kind
from tests.support import run_in_memory, sites_of

CASES = {
    "ten": (10, {"rounds": 8}),
    "hundred": (100, {"rounds": 2}),
    "large": (10, {"rounds": 1, "model": "resnet18"}),
}
LARGE_ROWS = 32  # At each site, as the large model's training is not what is measured.


class MeteredGrid(MemoryGrid):
    """Counts whole replies, and keeps each node's context as Flower's runtimes do."""

    _run = SimpleNamespace(run_id=1)

    def __init__(self, apps):
        super().__init__(apps)
        self.cpu = self.wall = self.uploaded = 0
        self._states = defaultdict(RecordDict)

    def pull_messages(self, message_ids):
        for message in map(self._pushed.pop, message_ids):
            node = message.metadata.dst_node_id
            context = Context(1, node, {}, self._states[node], {})
            reply = self.apps[node](copy.deepcopy(message), context)
            self.uploaded += sum(map(len, serialise(reply)))
            yield reply

    @contextmanager
    def timed(self):
        cpu, wall = time.process_time(), time.perf_counter()
        yield
        self.cpu += time.process_time() - cpu
        self.wall += time.perf_counter() - wall


def ours(sites, settings):
    # Or the first job would pay for loading the rows and warming torch up.
    run_in_memory(sites, TrainSpec(epochs=1, **settings | {"rounds": 1}))
    grids, jobs = [], []
    for secure in (False, True):
        spec, grid = (
            TrainSpec(epochs=1, secure=secure, **settings),
            MeteredGrid([*map(SiteApp, sites)]),
        )
        steps = find_kind("train").run(Federation(FlowerFleet(grid), spec), spec, Assignment("job"))
        next(steps)  # The enrolment.
        grid.uploaded = 0
        grids.append(grid), jobs.append(steps)
    for number in range(settings["rounds"]):
        for grid, steps in list(zip(grids, jobs, strict=True))[:: (-1) ** number]:
            with grid.timed():
                assert next(steps).kind == "round"
    report("fedskew", *grids, settings["rounds"])
    plain, secure = map(run_to_end, jobs)
    print(f"  accuracy: {plain.result.accuracy:.2%} plain, {secure.result.accuracy:.2%} secure")
    return list(plain.models["model"].weights.values())


class Echo(NumPyClient):
    def fit(self, parameters, config):
        return parameters, 100, {}


def flower(count, model):
    """With as many shares to a secret as ours, and 11 neighbours a site where there are more."""
    grids = []
    for masking in (None, SecAggPlusWorkflow(min(count, 11), 7)):
        mods = [secaggplus_mod] if masking else []
        grid = MeteredGrid([ClientApp(lambda context: Echo().to_client(), mods=mods)] * count)
        strategy = FedAvg(
            fraction_evaluate=0,
            min_available_clients=count,
            initial_parameters=ndarrays_to_parameters([a for a in model if a.dtype == np.float32]),
        )
        context = LegacyContext(Context(1, 0, {}, RecordDict(), {}), ServerConfig(1), strategy)
        with grid.timed():
            DefaultWorkflow(fit_workflow=masking)(grid, context)
        assert grid.uploaded > count * sum(array.nbytes for array in model) * 0.99
        grids.append(grid)
    plain, secure = grids
    print(
        f"  SecAgg+ adds {secure.cpu - plain.cpu:.2f} CPU s a round,"
        f" and uploads {secure.uploaded / plain.uploaded:.3f} times the bytes"
    )


def report(name, plain, secure, rounds):
    print(
        f"  {name} adds {(secure.cpu - plain.cpu) / rounds:.2f} CPU s to a round of"
        f" {plain.cpu / rounds:.2f}: {secure.cpu / plain.cpu:.3f} times the CPU time,"
        f" {secure.wall / plain.wall:.3f} times the wall time, and"
        f" {secure.uploaded / plain.uploaded:.3f} times the {plain.uploaded / rounds / 1e6:.1f} MB"
    )


def main(mnist, case, folder):
    count, settings = CASES[case]
    partition(mnist, folder / "shards", clients=count, alpha=1)
    paths = find_shards(folder / "shards")
    for path in paths.values() if case == "large" else []:
        shard = dict(np.load(path))
        np.savez(path, **{k: a[:LARGE_ROWS] if k[0] in "xy" else a for k, a in shard.items()})
    print(f"{count} sites, {settings}", flush=True)
    flower(count, ours(sites_of(paths, folder), settings))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for chosen in sys.argv[2:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            main(sys.argv[1], chosen, Path(scratch))
