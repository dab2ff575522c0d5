"""Small federations for tests."""

import time

import numpy as np
import pytest

from fedskew_client.app import SiteApp
from fedskew_client.data import find_shards
from fedskew_client.guard.policy import ALL, Policy
from fedskew_client.queries import responders
from fedskew_client.site import Site
from fedskew_common.models.state import State
from fedskew_common.wire.records import body_of
from fedskew_server.federation.federation import Federation
from fedskew_server.grid.fleet import FlowerFleet
from fedskew_server.grid.memory import MemoryGrid
from fedskew_server.jobs.protocol import Assignment, run_to_end
from fedskew_server.jobs.registry import find_kind

CPU = "cpu"


def write_blobs(folder, clients=3, rows=80, classes=3, seed=0):
    """Easy tabular shards, a cloud of points for each class. Returns their paths by name."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    centres = 2 * rng.normal(size=(classes, 6))
    for number in range(clients):
        y = np.arange(rows + 8 * number) % classes
        x = (centres[y] + rng.normal(size=(len(y), 6))).astype(np.float32)
        np.savez(folder / f"client-{number:02}.npz", x=x, y=y)
    return find_shards(folder)


def sites_of(paths, state, task=None, public=None):
    return [Site(name, path, task, CPU, state / name, public) for name, path in paths.items()]


def run_apps(apps, spec, on_event=lambda event: None, **assignment):
    federation = Federation(FlowerFleet(MemoryGrid(apps)), spec)
    steps = find_kind(spec.kind).run(federation, spec, Assignment("job", **assignment))
    return run_to_end(steps, on_event)


def run_in_memory(sites, spec, *, mods=None, **how):
    """Run a job on the real ClientApps, with no network. `mods` are lists by client name.

    The sites allow all, as those of a local federation do.
    """
    policy = Policy(allow=[ALL])
    return run_apps([SiteApp(s, (mods or {}).get(s.name, ()), policy) for s in sites], spec, **how)


def request_of(message):
    return body_of(message, responders()[message.metadata.message_type].query)


class Interrupted(Exception):
    pass


def resumed_after(events, sites, spec, path):
    """The result of a job that is stopped after some checkpoints, and goes on from the file."""
    seen = []

    def on_event(event):
        seen.append(event.kind)
        if len(seen) > events:  # The clients have done the next step, which is never committed.
            raise Interrupted
        event.checkpoint.save(path)

    with pytest.raises(Interrupted):
        run_in_memory(sites, spec, on_event=on_event)
    return run_in_memory(sites, spec, checkpoint=State.load(path)).result


def wait_until(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.02)
    return value
