import html
import re
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from fedskew.cli.report import report_of
from fedskew_client.data.draft import draft_task
from fedskew_client.data.paths import find_shards
from fedskew_common.base.errors import InputError, JobError
from fedskew_server.jobs.train.spec import TrainSpec
from tests.cluster import Clients
from tests.helpers import run, write_tables

NAME = "<b>March</b> & [red]April"


@pytest.fixture
def paths(clinics, tmp_path):
    return find_shards(write_tables(clinics, tmp_path / "sites"))


@pytest.fixture
def sites(coordinator, paths, tmp_path):
    clients = Clients(coordinator, tmp_path, draft_task(list(paths.values()), "outcome")[0])
    clients.start_all(paths)
    yield clients
    clients.close()


@pytest.fixture
def visitor(server, coordinator):
    with httpx.Client(base_url=server.url, trust_env=False, follow_redirects=True) as client:
        client.get(coordinator.dashboard_link())
        yield client


@pytest.fixture
def listing(server, monkeypatch):
    monkeypatch.setenv("FEDSKEW_TOKEN", server.token)
    return lambda: run("jobs", "--server", server.url)


def heading(page):
    return html.unescape(re.search("<h1.*?>([^<]*)</h1>", page)[1])


def linked_settings(page):
    link = html.unescape(re.search(r'class="button" href="(/new/.*?)"', page)[1])
    return parse_qs(urlsplit(link).query)


@pytest.mark.parametrize("name", ["", " ", "two\nlines", "\x1b[2J", "x" * 81])
def test_a_name_is_one_short_line(name):
    with pytest.raises(InputError, match="name"):
        TrainSpec.parse({"name": name}, "Settings")


@pytest.mark.slow
def test_a_name_shows_everywhere_and_changes_nothing(
    coordinator, sites, visitor, listing, tmp_path
):
    named, plain = (coordinator.train(rounds=1, epochs=1, name=name) for name in (NAME, None))
    assert (named.model_sha256, named.label) == (plain.model_sha256, "outcome")
    assert coordinator.job(named.job).spec.name == NAME
    for result, title in ((named, NAME), (plain, "Training for outcome, fedavg")):
        (tmp_path / "train.json").write_text(result.model_dump_json())
        page, report = visitor.get(f"/jobs/{result.job}").text, coordinator.report(result.job)
        for text in (page, report, report_of(tmp_path / "train.json")):
            assert heading(text) == title
            assert "Training for outcome, fedavg" in text
        assert f">{html.escape(title)}</a>" in visitor.get("/").text
        assert title in listing()


@pytest.mark.slow
def test_a_name_neither_parts_measurements_nor_passes_to_the_next_job(
    server, coordinator, sites, visitor
):
    quick = {"rounds": 2, "epochs": 1}
    first, _ = (coordinator.recommend(name=name, **quick) for name in ("one", "two"))
    one, two = server.core.store.last_events("measured", 2)
    assert one.data["basis"] == two.data["basis"]
    settings = linked_settings(visitor.get(f"/jobs/{first.job}").text)
    assert (settings["rounds"], settings.get("name")) == (["2"], None)


def test_a_failed_job_offers_its_settings_to_change(coordinator, sites, visitor):
    with pytest.raises(JobError):
        coordinator.fit(columns=["age", "a, b"], name="Try")
    settings = linked_settings(visitor.get(f"/jobs/{coordinator.jobs()[0].id}").text)
    assert (settings["columns"], settings["name"]) == (['age,"a, b"'], ["Try"])


@pytest.mark.slow
def test_a_site_that_was_left_out_is_not_shown_as_connected_until_it_is_mended(
    coordinator, sites, paths, visitor, listing, tmp_path
):
    def states():
        return {client.name: client.state for client in coordinator.clients()}

    odd = Clients(coordinator, tmp_path / "odd", draft_task(list(paths.values()), "smoker")[0])
    odd.start("odd", paths["east"])
    coordinator.train(rounds=1, epochs=1)
    assert states() == dict.fromkeys(paths, "connected") | {"odd": "left out"}
    for text in (visitor.get("/").text, listing()):
        assert "The last job left out odd: its task differs" in text

    odd.stop("odd")
    assert states()["odd"] == "lost"
    sites.kits["odd"] = odd.kits["odd"]
    sites.start("odd", paths["east"])
    coordinator.train(rounds=1, epochs=1)
    assert set(states().values()) == {"connected"}
    assert "left out" not in visitor.get("/").text
