"""`docker compose up` on digits. Ten clients are costly to start, so the tests share them."""

import json
import re

import httpx
import pytest

from fedskew import Coordinator, TrainSpec
from tests.deploy.stack import (
    FIRST_BUILD_SECONDS,
    ROOT,
    Stack,
    eventually,
    free_port,
    require_stand_ins,
    run,
)

pytestmark = [pytest.mark.docker, pytest.mark.timeout(FIRST_BUILD_SECONDS)]

CLIENTS = [f"client-{number:02}" for number in range(10)]
HTTP = {"trust_env": False, "timeout": 60}


@pytest.fixture(scope="module")
def stack():
    require_stand_ins()
    ports = {f"{name}_port": free_port() for name in ("http", "grpc", "prometheus")}
    with Stack("docker-compose.yml", dataset="digits", alpha=0.1, rounds=2, **ports) as stack:
        up(stack)
        yield stack


@pytest.fixture(scope="module")
def coordinator(stack):
    token = stack("exec", "-T", "server", "cat", "/state/server/token").stdout.strip()
    with Coordinator(url(stack, "http"), token) as coordinator:
        yield coordinator


def up(stack):
    stack("up", "--detach")
    status = run("docker", "wait", f"{stack.name}-jobs-1").stdout
    assert status.strip() == "0", stack("logs", "--tail=20").stdout


def url(stack, name):
    return f"http://127.0.0.1:{stack.settings[f'{name}_port']}"


def promql(stack, query):
    answer = httpx.get(f"{url(stack, 'prometheus')}/api/v1/query", params={"query": query}, **HTTP)
    return [float(series["value"][1]) for series in answer.json()["data"]["result"]]


def last_result(coordinator, kind):
    return coordinator.wait(next(job.id for job in coordinator.jobs() if job.spec.kind == kind))


def test_up_measures_and_trains_and_prometheus_has_the_results(stack, coordinator):
    measured, trained = last_result(coordinator, "measure"), last_result(coordinator, "train")
    assert list(measured["clients"]) == list(trained["by_client"]) == CLIENTS
    assert measured["dataskew"] > 1
    eventually(lambda: promql(stack, "fedskew_dataskew") == [measured["dataskew"]])
    eventually(lambda: promql(stack, "fedskew_accuracy_ratio") == [trained["accuracy"]])
    log = stack.logs("jobs")
    assert f"Dataskew {measured['dataskew']:.3f}" in log
    assert "Round 2/2" in log
    link = log.split()[-1]
    assert link.startswith(url(stack, "http"))
    with httpx.Client(follow_redirects=True, **HTTP) as browser:
        assert trained["job"] in browser.get(link).text


def test_each_container_mounts_only_what_is_its_own(stack):
    mounts = {
        name: {
            (mount["Name"].removeprefix(f"{stack.name}_"), mount["RW"])
            if mount["Type"] == "volume"
            else (mount["Source"], mount["RW"])
            for mount in container["Mounts"]
        }
        for name, container in stack.containers().items()
    }
    assert mounts["server"] == {("server-state", True)}
    assert mounts["jobs"] == {("handover", False)}
    assert mounts["prometheus"] == {("prometheus", True), (str(ROOT / "deploy/prometheus"), False)}
    for name in CLIENTS:
        assert mounts[name] == {(f"{name}-site", False), (f"{name}-state", True)}
        files = stack("exec", "-T", name, "find", "/site", "/sites", "/cache", "-type", "f")
        assert sorted(files.stdout.split()) == ["/site/client.kit", "/site/shard.npz"]
    assert not stack("exec", "-T", "server", "find", "/state", "-name", "*.npz").stdout


def test_containers_are_confined_and_healthy(stack):
    for name, container in stack.containers().items():
        assert container["Config"]["User"] in ("10001:10001", "nobody"), name
        for bindings in container["HostConfig"]["PortBindings"].values():
            assert {binding["HostIp"] for binding in bindings} == {"127.0.0.1"}, name

    def healthy():
        states = {name: container["State"] for name, container in stack.containers().items()}
        return {
            n for n, state in states.items() if state.get("Health", {}).get("Status") == "healthy"
        }

    eventually(lambda: healthy() == {*CLIENTS, "server", "prometheus"})
    unmet = stack("exec", "-T", CLIENTS[0], "healthy", "9100", "/metrics", "absent", check=False)
    assert unmet.returncode == 1


def test_images_hold_no_secret_and_the_server_no_torch(stack):
    services = stack.config()
    for service, has_torch in (("server", False), ("init", True)):
        look = "find /run /state /site* /handover /tmp -type f -size +0; ls /opt/venv/lib/*/*"
        image = services[service]["image"]
        lines = run("docker", "run", "--rm", "--network=none", "--entrypoint=sh", image, "-c", look)
        assert not [line for line in lines.stdout.split() if line.startswith("/")]
        assert ("torch" in lines.stdout.split()) == has_torch


def test_every_dashboard_query_and_alerting_metric_has_data(stack):
    stack.fedskew("measure")  # A second measurement makes a baseline.
    dashboard = json.loads((ROOT / "deploy/grafana/dashboards/fedskew.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += re.findall(r"fedskew_\w+", (ROOT / "deploy/prometheus/alerts.yml").read_text())
    eventually(lambda: promql(stack, "rate(fedskew_dataskew_baseline[1m])"))
    assert [query for query in queries if not promql(stack, query)] == []
    rules = httpx.get(f"{url(stack, 'prometheus')}/api/v1/rules", **HTTP).text
    assert "FedskewDataskewRisen" in rules


def test_metrics_follow_the_naming_rules_and_are_documented(stack):
    fetch = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:9100').read().decode())"
    pages = [
        httpx.get(f"{url(stack, 'http')}/metrics", **HTTP).text,
        stack("exec", "-T", "-e", "no_proxy=*", CLIENTS[0], "python", "-c", fetch).stdout,
    ]
    promtool = ["docker", "exec", "-i", f"{stack.name}-prometheus-1", "promtool"]
    for page in pages:
        run(*promtool, "check", "metrics", input=page)
    served = set(re.findall(r"^# TYPE (fedskew_\w+)", "\n".join(pages), re.MULTILINE))
    assert "fedskew_dataskew" in served
    assert served <= set(re.findall(r"`(fedskew_\w+)", (ROOT / "docs/monitoring.md").read_text()))


def test_a_second_up_reuses_the_shards_and_the_jobs(stack, coordinator):
    before = coordinator.jobs()
    up(stack)
    assert "already hold these shards" in stack.logs("init")
    assert coordinator.jobs() == before


def test_a_study_writes_its_report_and_model_beside_the_server(stack):
    result = stack.fedskew("study", "--rounds", "2", "--folds", "2", "--out", "/tmp/study")
    assert (result["chosen"], result["skipped"]) == ("network", [])
    assert list(result["candidates"][0]["validation"]["by_client"]) == CLIENTS
    files = stack("exec", "-T", "server", "find", "/tmp/study", "-type", "f").stdout
    assert all(name in files for name in ("report.html", "model.card.md", ".svg", "table1.csv"))


def test_a_wrong_data_set_stops_up_with_the_reason(stack):
    done = stack("run", "--rm", "-e", "FEDSKEW_DATASET=mnsit", "init", check=False)
    assert done.returncode
    assert "FEDSKEW_DATASET is 'mnsit'" in done.stdout + done.stderr


def test_another_split_never_trains_on_the_old_shards(stack, coordinator):
    unfinished = coordinator.submit(TrainSpec(rounds=10_000))
    stack.settings |= {"alpha": 1e6}
    up(stack)
    assert coordinator.job(unfinished.id).state == "cancelled"
    assert last_result(coordinator, "measure")["dataskew"] < 0.5
    rows = [
        client["train_rows"] for client in last_result(coordinator, "train")["clients"].values()
    ]
    assert max(rows) - min(rows) <= 12


def test_a_job_outlives_a_frozen_client_and_three_killed(stack, coordinator):
    stack("pause", CLIENTS[0])
    try:
        assert coordinator.train(rounds=1, deadline=10).missing == CLIENTS[:1]
    finally:
        stack("unpause", CLIENTS[0])

    # Enough work for the kill to land before the last round.
    job = coordinator.submit(TrainSpec(rounds=4, min_steps=100, deadline=20, min_clients=10))

    def kill_after_the_first_round(event):
        if event.kind == "round" and event.data["round"] == 1:
            stack("kill", *CLIENTS[-3:])

    result = coordinator.wait(job.id, kill_after_the_first_round)
    assert [result["rounds"][n]["trained"] for n in (0, -1)] == [10, 7]
    assert result["missing"] == CLIENTS[-3:]
    eventually(lambda: promql(stack, "fedskew_clients_connected") == [7])
