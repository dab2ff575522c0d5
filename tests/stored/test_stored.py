"""What every release stored opens whole. `freeze.py` wrote the samples."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import fedskew
from fedskew.lab.partition import Manifest
from fedskew.lab.sweep.config import load_config
from fedskew.lab.sweep.output import records_in, sweep_report
from fedskew.local.embedded import embedded_server
from fedskew_client.data import find_shards, read_shard
from fedskew_client.guard.gate import load_policy
from fedskew_common import __version__
from fedskew_common.task.schema import load_task
from fedskew_common.wire.kit import Kit
from fedskew_server.coordinator.service import Settings
from tests.client.guard.asking import score
from tests.cluster import Clients
from tests.support import sites_of

SAMPLES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture
def server(folder):
    with embedded_server(Settings(folder / "server", grace=1)) as running:
        yield running


def cut_to(old, new):
    """`new` without the keys that a later version has added."""
    if isinstance(old, dict):
        return {key: cut_to(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [cut_to(*pair) for pair in zip(old, new, strict=True)]
    return new


def assert_whole(old, opened):
    assert cut_to(old, opened.model_dump(mode="json")) == old


def test_this_version_has_a_sample():
    assert __version__ in [path.name for path in SAMPLES], "run python -m tests.stored.freeze"


def test_kit_task_and_policy_lose_nothing(folder):
    assert_whole(json.loads((folder / "kit.json").read_text()), Kit.load(folder / "kit.json"))
    for name, load in {"shards/task.toml": load_task, "policy.toml": load_policy}.items():
        assert_whole(tomllib.loads((folder / name).read_text()), load(folder / name))


def test_shards_hold_the_same_rows(folder, expected):
    shards = find_shards(folder / "shards")
    assert {name: read_shard(path).sha256 for name, path in shards.items()} == expected["shards"]
    text = (folder / "shards/manifest.json").read_text()
    assert_whole(json.loads(text), Manifest.model_validate_json(text))


def test_the_model_predicts_the_same(folder, expected):
    predicted = fedskew.predict(folder / "model.safetensors", folder / "table.csv")
    assert predicted["p(ill)"].tolist() == pytest.approx(expected["p(ill)"], abs=1e-4)


def test_finished_jobs_keep_their_results_and_reports(coordinator, expected):
    assert {job.id for job in coordinator.jobs()} == {*expected["results"], expected["cancelled"]}
    for job, result in expected["results"].items():
        assert cut_to(result, coordinator.wait(job)) == result
        assert "client-01" in coordinator.report(job)


def test_a_cancelled_job_goes_on_from_the_servers_and_the_sites_state(
    coordinator, folder, expected
):
    clients, played = Clients(coordinator, folder, load_task(folder / "shards/task.toml")), []
    for name, shard in find_shards(folder / "shards").items():
        coordinator.revoke(name)  # The samples hold no keys, so each site needs a new kit.
        clients.start(name, shard)
    job = coordinator.resume(expected["cancelled"]).id
    coordinator.wait(job, played.append)
    clients.close()
    # A job that started over would have played its first two rounds twice.
    assert [event.data["round"] for event in played if event.kind == "round"] == [1, 2, 3, 4]
    coordinator.download_model(job, folder / "resumed.safetensors")
    resumed = load_file(folder / "resumed.safetensors")
    for name, undisturbed in load_file(folder / "model.safetensors").items():
        assert resumed[name] == pytest.approx(undisturbed, abs=1e-4)


def test_a_spent_privacy_budget_stays_spent(folder):
    site = sites_of(find_shards(folder / "shards"), folder / "noisy")[0]
    policy = load_policy(folder / "policy.toml").model_dump()
    assert score(site, 1, **policy) == "its privacy budget is spent"
    assert score(site, 1, noise={"epsilon": 1, "budget": 2}).rows == len(site.shard.test)


def test_a_sweep_finds_all_its_cells(folder):
    records = records_in(folder / "sweep", load_config(folder / "sweep.toml"))
    paths = [folder / f"sweep/cells/{record.cell.key}.json" for record in records]
    assert set(paths) == set((folder / "sweep/cells").iterdir())
    for path, record in zip(paths, records, strict=True):
        assert_whole(json.loads(path.read_text()), record)
    assert "fedprox" in sweep_report(folder / "sweep")
