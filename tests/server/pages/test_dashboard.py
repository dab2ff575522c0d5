import csv
import re
import threading

import httpx
import pytest
from playwright.sync_api import expect

from fedskew.cli.report import report_of
from fedskew_client.data.draft import draft_task
from fedskew_client.data.paths import find_shards
from fedskew_common.models.weights import SavedModel, weights_sha256
from fedskew_server.coordinator.tickets import issue_ticket
from fedskew_server.jobs.train.spec import TrainSpec
from tests.cluster import Clients, Gate, scrape
from tests.helpers import ROLES, wards, write_tables
from tests.support import wait_until, write_blobs

NAMES = ["<img src=x onerror=alert(1)>", '=HYPERLINK("x")', "<b>A&amp;B</b> </script>"]


@pytest.fixture
def turns(coordinator, tmp_path):
    """Three clients with awkward names. The first trains once for each turn released."""
    turns, clients = threading.Semaphore(0), Clients(coordinator, tmp_path)

    def take_turn(message, context, call_next):
        if message.metadata.message_type == "train":
            assert turns.acquire(timeout=120)
        return call_next(message, context)

    for name, shard in zip(NAMES, write_blobs(tmp_path / "shards").values(), strict=True):
        clients.start(name, shard, mods=[take_turn] * (name == NAMES[0]))
    yield turns
    turns.release(1000)
    clients.close()


def download(page, link):
    with page.expect_download() as started:
        page.get_by_role("link", name=link, exact=True).click()
    return started.value


def labels_of(page, figure):
    ticks = page.get_by_role("img", name=figure).locator(".ytick text")
    expect(ticks).to_have_count(len(NAMES))
    return sorted(text.removesuffix(" ★") for text in ticks.all_text_contents())


@pytest.mark.slow
def test_an_operator_measures_trains_cancels_and_downloads(
    page, server, coordinator, turns, tmp_path
):
    page.goto(server.url)
    expect(page.get_by_label("Token")).to_be_focused()  # Keys typed before this are lost.
    page.keyboard.type(server.token)
    page.keyboard.press("Enter")
    expect(page.get_by_text("3 of 3")).to_be_visible()
    for name in NAMES:
        expect(page.get_by_role("rowheader", name=name, exact=True)).to_be_visible()

    turns.release()
    page.get_by_role("link", name="Measure", exact=True).click()
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("heading", name="Verdict")).to_be_visible()
    expect(page.locator(".heatmaplayer image")).to_be_visible()
    assert labels_of(page, "Accuracy of each origin") == sorted(NAMES)
    header, *_ = csv.reader(download(page, "CSV").path().read_text("utf-8-sig").splitlines())
    assert sorted(header[1:]) == sorted([NAMES[0], f"'{NAMES[1]}", NAMES[2]])

    page.get_by_role("link", name="Train", exact=True).click()
    page.get_by_label("Rounds").fill("many")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_label("Rounds")).to_have_accessible_description(re.compile("whole number"))
    page.get_by_label("Rounds").fill("4")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("button", name="Cancel")).to_be_visible()
    page.evaluate("window.neverReloaded = true")
    curve = page.get_by_role("img", name="Accuracy by round").locator(".scatterlayer .trace").first
    for rounds in (1, 2):
        turns.release()
        expect(curve.locator(".point")).to_have_count(rounds)
    assert page.evaluate("window.neverReloaded")
    assert labels_of(page, "Accuracy of each client") == sorted(NAMES)

    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("This job was cancelled.")).to_be_visible()
    turns.release(1000)
    page.get_by_role("button", name="Resume").click()
    model = SavedModel.load(download(page, "Download model").path())
    job = page.url.rpartition("/")[2]
    assert weights_sha256(model.weights) == coordinator.wait(job)["model_sha256"]

    auto = coordinator.train(strategy="auto", rounds=3)
    page.goto(server.url)
    for box in page.get_by_role("checkbox").all():
        box.check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".legend").first.locator(".traces")).to_have_count(2)

    page.goto(f"{server.url}/jobs/{auto.job}")
    download(page, "Report").save_as(tmp_path / "report.html")
    page.context.set_offline(True)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_text(auto.recommendation.reason)).to_be_visible()
    expect(page.get_by_text(auto.model_sha256)).to_be_visible()
    assert labels_of(page, "Accuracy of each origin") == sorted(NAMES)
    assert page.locator(".plot").count() == page.locator(".js-plotly-plot").count() > 6


@pytest.fixture
def visitor(server):
    with httpx.Client(base_url=server.url, trust_env=False, follow_redirects=True) as client:
        yield client


def test_only_the_token_or_a_fresh_link_signs_in(server, coordinator, visitor):
    for path in ("/", "/new/train", "/jobs/x", "/jobs/x/model", "/jobs/x/report", "/jobs/x/csv"):
        assert visitor.get(path).url.path == "/login"
    assert visitor.post("/login", data={"token": "wröng"}).status_code == 401
    stale = issue_ticket(server.token, "link", -1), issue_ticket("other", "link", 60), "é"
    for ticket in stale:
        assert "expired" in visitor.get("/login", params={"ticket": ticket}).text
    link = coordinator.dashboard_link()
    assert server.token not in link
    assert "No client is invited yet" in visitor.get(link).text
    assert visitor.get("/v1/jobs").status_code == 401


def test_a_form_from_another_site_changes_nothing(coordinator, visitor):
    csrf = re.search('name="csrf" value="(.*?)"', visitor.get(coordinator.dashboard_link()).text)[1]
    for forged in ({}, {"csrf": "0" * 64}):
        assert visitor.post("/new/measure", data=forged).status_code == 403
    assert coordinator.jobs() == []
    refused = visitor.post("/new/train", data={"csrf": csrf, "params": "mu=1"})
    assert "is unknown" in refused.text
    job = visitor.post("/new/measure", data={"csrf": csrf, "min_clients": "2"}).url.path
    assert visitor.post(f"{job}/cancel").status_code == 403
    wait_until(lambda: "Waiting up to" in visitor.get(job).text)
    assert "cancelled" in visitor.post(f"{job}/cancel", data={"csrf": csrf}).text
    assert "no job" in visitor.get("/jobs/nothing").text
    visitor.post("/logout", data={"csrf": csrf})
    assert visitor.get("/").url.path == "/login"


def test_a_report_needs_a_result(tmp_path):
    (tmp_path / "train.json").write_text("[1]")
    with pytest.raises(ValueError, match="holds no result"):
        report_of(tmp_path)


@pytest.mark.parametrize(
    ("target", "score", "title"), [("number", "mae", "MAE"), ("survival", "c_index", "C-index")]
)
@pytest.mark.slow
def test_other_targets_have_their_pages_and_metrics(
    target, score, title, page, server, coordinator, tmp_path
):
    paths = find_shards(write_tables(wards(target, [120, 120, 6]), tmp_path / "sites"))
    clients = Clients(coordinator, tmp_path, draft_task(list(paths.values()), **ROLES[target])[0])
    gate = Gate(nth=2)
    for name, path in paths.items():
        clients.start(name, path, mods=[gate] * (name == "ward-0"))
    first = coordinator.submit(TrainSpec(rounds=2)).id
    page.goto(coordinator.dashboard_link())
    page.goto(f"{server.url}/jobs/{first}")
    expect(page.get_by_text(f"Round 1/2: {title}")).to_be_visible()
    gate.open.set()
    expect(page.get_by_text("Too small to score")).to_be_visible()
    expect(page.get_by_role("img", name=f"{title} by round").locator(".trace")).to_have_count(3)

    auto = coordinator.train(strategy="auto", rounds=3)
    clients.close()
    metrics = scrape(server.url)
    assert metrics[f'fedskew_score{{score="{score}"}}'] == getattr(auto, score)
    assert metrics[f'fedskew_client_score{{client="ward-1",score="{score}"}}'] == getattr(
        auto.by_client["ward-1"], score
    )
    assert ("fedskew_dataskew" in metrics, "fedskew_accuracy_ratio" in metrics) == (True, False)
    page.goto(f"{server.url}/jobs/{auto.job}")
    expect(
        page.get_by_role("img", name=f"{title} of each origin").locator(".heatmaplayer image")
    ).to_be_visible()
    assert title in download(page, "CSV").path().read_text("utf-8-sig")
    page.goto(f"{server.url}/compare?job={first}&job={auto.job}")
    expect(page.get_by_role("img", name=f"{title} by round", exact=False).first).to_be_visible()
