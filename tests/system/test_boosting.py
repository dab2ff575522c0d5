"""Trees on a real server and real streams, when either end goes away."""

import itertools
import threading

import pytest

from fedskew import TrainSpec
from fedskew_client.app import SiteApp
from fedskew_client.guard.policy import ALL, Policy
from fedskew_client.link.connection import Connection
from fedskew_client.site import Site
from tests.cluster import Clients, ServerProcess, comparable
from tests.support import CPU, run_in_memory, sites_of


@pytest.mark.slow
def test_trees_outlast_a_killed_server_and_then_a_lost_site(tmp_path, shards):
    spec = TrainSpec(model="trees", rounds=6, params={"depth": 2, "patience": 0}, wait=3)
    asked, reached, go_on = itertools.count(1), threading.Event(), threading.Event()

    def held_in_a_round(message, context, call_next):
        if message.metadata.message_type == "query.histograms" and next(asked) == 7:
            reached.set()
            go_on.wait(120)
        return call_next(message, context)

    def allowing_all(name, mods):
        def connection(route, _, *rest):
            site = Site(name, shards[name], None, CPU, route.state)
            return Connection(route, SiteApp(site, mods, Policy(allow=[ALL])), *rest)

        return connection

    with ServerProcess(tmp_path / "server") as server:
        coordinator, clients = server.coordinator, Clients(server.coordinator, tmp_path)
        for name, mods in zip(shards, ([], [], [held_in_a_round]), strict=True):
            clients.start(name, shards[name], kind=allowing_all(name, mods))
        job = coordinator.submit(spec.model_copy(update={"wait": 60}))
        assert reached.wait(60)
        server.kill()
        go_on.set()
        server.start()
        resumed = coordinator.wait(job.id)
        whole = coordinator.wait(coordinator.submit(spec.model_copy(update={"wait": 60})).id)
        assert comparable(resumed) == comparable(whole)
        assert "Resumed" in server.log.read_text()

        asked = itertools.count(1)
        reached.clear()
        go_on.clear()
        job = coordinator.submit(spec)
        assert reached.wait(60)
        clients.stop("client-02")
        go_on.set()
        without = coordinator.wait(job.id)
        clients.close()
    others = run_in_memory(sites_of(shards, tmp_path / "alone")[:2], spec).result
    assert without["trees"]["sites"] == ["client-00", "client-01"]
    assert without["model_sha256"] == others.model_sha256 != whole["model_sha256"]
