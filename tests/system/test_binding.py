"""A job counts a site only while it holds the task and shard that it joined with."""

import json
import shutil
import threading

import numpy as np
import pytest

from fedskew import JobError, MeasureSpec, TrainSpec
from fedskew_client.app import SiteApp
from fedskew_client.site import Site
from fedskew_common.models.state import State
from fedskew_common.queries.introduction import Abilities
from tests.client.guard.asking import audited
from tests.cluster import Gate
from tests.support import CPU, run_apps, run_in_memory, sites_of, wait_until, write_blobs

pytestmark = pytest.mark.slow

SPEC = TrainSpec(rounds=4, epochs=1)
CLASSES = np.array(["a", "b", "c"])


@pytest.fixture
def shards(tmp_path):
    paths = write_blobs(tmp_path / "shards")
    for path in paths.values():
        np.savez(path, **dict(np.load(path)), classes=CLASSES)
    return paths


def altered(path, how):
    arrays = dict(np.load(path))
    if how == "classes":
        arrays["classes"] = CLASSES[::-1]
    elif how == "labels":  # Nothing in its description need show this.
        arrays["y"] = (arrays["y"] + 1) % 3
    elif how == "values":
        arrays["x"] = arrays["x"] * 10
    np.savez(path, **arrays)


def restart_in_round_two(coordinator, clients, shards, meanwhile, spec=SPEC):
    """The site is killed with a request in hand, which its next process is then sent."""
    gate, turn = Gate(nth=2), threading.Lock()

    def in_turn(message, context, call_next):
        with turn:  # Unlike real sites, these threads share one process, and so torch's seed.
            return call_next(message, context)

    for name in ("client-00", "client-01"):
        clients.start(name, shards[name], mods=[in_turn])
    first = clients.start("client-02", shards["client-02"], mods=[gate, in_turn], own_thread=True)
    job = coordinator.submit(spec)
    assert gate.reached.wait(60)
    first.connected = False  # So that it says no goodbye.
    clients.stop("client-02")
    meanwhile()
    clients.start("client-02", shards["client-02"])
    try:
        return coordinator.wait(job.id)
    finally:
        gate.open.set()


@pytest.fixture
def long_grace(server):
    server.core.grid._grace = 60


@pytest.mark.parametrize("how", ["classes", "labels", "values"])
def test_a_site_restarted_with_other_data_is_left_out(
    how, long_grace, coordinator, clients, shards
):
    result = restart_in_round_two(
        coordinator, clients, shards, lambda: altered(shards["client-02"], how)
    )
    assert [played["trained"] for played in result["rounds"]] == [3, 2, 2, 2]
    assert "since the job began" in result["missing_reasons"]["client-02"]
    assert list(result["by_client"]) == ["client-00", "client-01"]


@pytest.mark.parametrize(("how", "what"), [("classes", "task has"), ("values", "shard has")])
def test_so_is_one_too_old_for_seals(
    how, what, long_grace, coordinator, clients, shards, monkeypatch
):
    monkeypatch.setattr(Abilities, "seals", False, raising=False)
    result = restart_in_round_two(
        coordinator, clients, shards, lambda: altered(shards["client-02"], how)
    )
    assert [played["trained"] for played in result["rounds"]] == [3, 2, 2, 2]
    assert result["missing_reasons"]["client-02"].startswith(f"its {what} changed")


@pytest.mark.parametrize("keeps_state", [True, False])
def test_a_site_restarted_as_it_was_goes_on(
    keeps_state, long_grace, coordinator, clients, shards, tmp_path
):
    def meanwhile():
        altered(shards["client-02"], "only saved again")
        if not keeps_state:
            shutil.rmtree(clients.route("client-02").state)

    # First, as the killed client's thread wakes afterwards, and shares this process's torch.
    undisturbed = run_in_memory(sites_of(shards, tmp_path / "undisturbed"), SPEC).result
    result = restart_in_round_two(coordinator, clients, shards, meanwhile)
    assert (result["model_sha256"], result["missing"]) == (undisturbed.model_sha256, [])


@pytest.mark.parametrize("spec", [SPEC, MeasureSpec(min_steps=5)], ids=["train", "measure"])
@pytest.mark.parametrize(("how", "seals"), [("labels", True), ("classes", False)])
def test_a_resumed_job_is_bound_too(spec, how, seals, shards, tmp_path, monkeypatch):
    monkeypatch.setattr(Abilities, "seals", seals, raising=False)
    events = []
    run_in_memory(sites_of(shards, tmp_path), spec, on_event=events.append)
    events[0].checkpoint.save(tmp_path / "saved")
    altered(shards["client-02"], how)
    saved = State.load(tmp_path / "saved")
    result = run_in_memory(sites_of(shards, tmp_path), spec, checkpoint=saved).result
    assert list(result.missing_reasons) == ["client-02"]
    assert "since the job began" in result.missing_reasons["client-02"]


def test_a_site_that_reads_its_file_for_every_request_notices_a_change(shards, tmp_path):
    """As on a SuperNode, which starts a process for each."""

    def anew(name):
        return lambda *asked: SiteApp(Site(name, shards[name], None, CPU, tmp_path / name))(*asked)

    def on_event(event):
        if event.data.get("round") == 1:
            altered(shards["client-02"], "labels")

    result = run_apps(list(map(anew, shards)), SPEC, on_event).result
    assert [played.trained for played in result.rounds] == [3, 2, 2, 2]


def test_seals_say_nothing_of_the_rows(shards, tmp_path):
    sites = sites_of(shards, tmp_path)
    for _ in range(2):
        run_in_memory(sites, TrainSpec(rounds=1, epochs=1))
    sent = [entry["sent"] for entry in audited(sites[0])]
    first, second = (set(body["seal"].split(".")) for body in sent if "seal" in body)
    assert not first & second
    for kept in (sites[0].shard.sha256, (sites[0].state / "seal.key").read_text()):
        assert kept[:16] not in json.dumps(sent)


def test_min_clients_does_not_count_one_that_has_just_died(server, coordinator, clients, shards):
    *_, last = clients.start_all(shards)
    last.connected = False  # With no goodbye, it counts as present for the grace.
    clients.stop("client-02")
    with pytest.raises(JobError, match=r"2 .*clients .* (3 must|needs 3)"):
        coordinator.train(rounds=1, min_clients=3, wait=0.2)


def test_min_clients_does_not_count_one_whose_task_differs(coordinator, clients, shards):
    altered(shards["client-02"], "classes")
    clients.start_all(shards)
    with pytest.raises(JobError, match=r"Only 2 of 3 .* 3 must \(client-02: its task differs"):
        coordinator.train(rounds=1, min_clients=3)
    assert coordinator.train(rounds=1, min_clients=2).missing == ["client-02"]


def test_a_revoked_client_is_named_so_and_not_waited_for(coordinator, clients, shards):
    gate, events = Gate(), []
    clients.start("client-00", shards["client-00"])
    clients.start("client-01", shards["client-01"], mods=[gate], own_thread=True)
    job = coordinator.submit(TrainSpec(rounds=2, quorum=1, wait=2))
    assert gate.reached.wait(60)
    coordinator.revoke("client-01")
    for _ in range(2):  # With a request in its hands, and without.
        with pytest.raises(JobError, match="client-01: it was revoked"):
            coordinator.wait(job.id, events.append)
        coordinator.resume(job.id)
    gate.open.set()
    wait_until(lambda: coordinator.job(job.id).ended)
    assert "waiting" not in {event.kind for event in events}
