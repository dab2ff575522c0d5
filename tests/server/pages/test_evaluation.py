import pytest
from playwright.sync_api import expect

from fedskew_client.data.draft import draft_task
from fedskew_client.data.paths import find_shards
from fedskew_client.guard.policy import Policy
from tests.cluster import Clients
from tests.helpers import write_tables

AWKWARD = "<img src=x onerror=alert(1)>"


@pytest.mark.slow
def test_a_jobs_model_is_scored_from_the_form(page, server, coordinator, clinics, tmp_path):
    frames = {name: rows.replace("once", AWKWARD) for name, rows in clinics.items()}
    paths = find_shards(write_tables(frames, tmp_path / "sites"))
    clients = Clients(coordinator, tmp_path, draft_task(list(paths.values()), "outcome")[0])
    for name, path in paths.items():
        clients.start(name, path, policy=Policy(allow=["all"]))
    fitted = coordinator.fit(columns=["age", "smoker"])
    page.goto(coordinator.dashboard_link())
    page.get_by_role("link", name="Evaluate", exact=True).click()
    page.get_by_label("Model", exact=True).fill(fitted.job)
    page.get_by_label("Rows", exact=True).select_option("all")
    page.get_by_label("Break down by").fill("smoker")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_text("on 360 rows at 3 clients")).to_be_visible()
    clients.close()
    expect(page.get_by_role("columnheader", name=AWKWARD)).to_be_visible()
    expect(page.get_by_role("img", name="ROC curve").locator(".js-line")).to_have_count(1)
    expect(page.get_by_role("img", name="Calibration curve").locator(".point")).to_have_count(10)
