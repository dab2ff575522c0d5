"""`fit` over real streams: a killed server, a lost site, and the page in a browser."""

import csv
import threading

import pytest
from playwright.sync_api import expect

from benchmarks.fit import fitted
from fedskew import FitSpec
from fedskew_client.app import SiteApp
from fedskew_client.data import find_shards
from fedskew_client.guard.policy import ALL, Policy
from fedskew_client.link.connection import Connection
from tests.cluster import Clients, ServerProcess, comparable
from tests.server.jobs.test_fit import after_sums, dealt, patients, sites_with
from tests.server.pages.conftest import page as page
from tests.server.pages.test_dashboard import download

pytestmark = pytest.mark.slow


class Hold:
    """Keeps a site from answering, once it has sent its derivatives this often."""

    def __init__(self, count):
        self.reached, self.open = threading.Event(), threading.Event()
        self.mod = after_sums(count, self._wait)

    def _wait(self, message, reply):
        self.reached.set()
        self.open.wait(120)
        return reply


def start(coordinator, sites, folder, mods=()):
    """The first site has the mods."""
    clients, paths = Clients(coordinator, folder), find_shards(folder / "rows")
    for site in sites:
        app = SiteApp(site, mods if site is sites[0] else (), Policy(allow=[ALL]))

        def connection(route, _, *rest, app=app):
            return Connection(route, app, *rest)

        clients.start(site.name, paths[site.name], kind=connection, own_thread=True)
    return clients


def test_a_server_killed_in_the_fit_and_in_a_fold_goes_on_to_the_same_result(tmp_path):
    sites, spec = sites_with(dealt(patients()), tmp_path), FitSpec(validate="sites")
    holds = Hold(2), Hold(10)
    with ServerProcess(tmp_path / "server") as server:
        coordinator = server.coordinator
        clients = start(coordinator, sites, tmp_path, [hold.mod for hold in holds])
        job = coordinator.submit(spec)
        for hold in holds:
            assert hold.reached.wait(60)
            server.kill()
            hold.open.set()
            server.start()
        disturbed = coordinator.wait(job.id)
        assert comparable(disturbed) == comparable(coordinator.wait(coordinator.submit(spec).id))
        clients.close()
    assert len(disturbed["validation"]["by_client"]) == 3


def test_a_site_whose_connection_drops_in_mid_fit_is_in_none_of_it(coordinator, tmp_path):
    sites, hold = sites_with(dealt(patients()), tmp_path), Hold(2)
    clients = start(coordinator, sites, tmp_path, [hold.mod])
    job = coordinator.submit(FitSpec(wait=0))
    assert hold.reached.wait(60)
    clients.stop("site-0")
    hold.open.set()
    result = coordinator.wait(job.id)
    clients.close()
    assert (result["missing"], result["rows"]) == (["site-0"], 198)
    assert result["model_sha256"] == fitted(sites[1:]).result.model_sha256


def test_a_statistician_fits_and_validates_on_the_dashboard(page, server, coordinator, tmp_path):
    odd = "<b>dose</b>, mg"
    sites = sites_with(dealt(patients().rename(columns={"dose": odd})), tmp_path)
    clients = start(coordinator, sites, tmp_path)
    page.goto(coordinator.dashboard_link())
    page.goto(f"{server.url}/new/fit")
    page.locator("[name=columns]").fill(f'"{odd}", ward')
    page.locator("[name=validate]").select_option("sites")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("heading", name="Will it hold at a new site?")).to_be_visible()
    clients.close()
    terms = page.get_by_role("img", name="Odds ratios").locator(".ytick text")
    expect(terms).to_have_count(3)
    assert sorted(terms.all_text_contents()) == [odd, "ward=b", "ward=c"]
    plot = page.get_by_role("img", name="Odds ratios")
    rule = plot.locator(".shapelayer path").bounding_box()
    one = plot.locator(".xtick text").get_by_text("1", exact=True).bounding_box()
    assert one["x"] < rule["x"] + rule["width"] / 2 < one["x"] + one["width"]
    expect(page.get_by_role("img", name="AUROC at each site").locator(".point")).to_have_count(5)
    rows = csv.reader(download(page, "CSV").path().read_text("utf-8-sig").splitlines())
    assert [row[0] for row in rows] == ["Term", "intercept", odd, "ward=b", "ward=c"]
