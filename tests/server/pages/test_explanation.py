import pytest
from playwright.sync_api import expect

from fedskew_client.data.draft import draft_task
from fedskew_client.data.paths import find_shards
from fedskew_client.guard.policy import Policy
from tests.cluster import Clients
from tests.helpers import wards, write_tables

AWKWARD = "<img src=x onerror=alert(1)>"


@pytest.mark.slow
def test_an_explanation_is_started_from_the_form_and_drawn(page, server, coordinator, tmp_path):
    frames = {s: f.rename(columns={"marker": AWKWARD}) for s, f in wards("survival").items()}
    frames["ward-0"][AWKWARD] *= 1000
    frames["ward-3"]["days"] = (frames["ward-3"].days / 3).round()
    paths = find_shards(write_tables(frames, tmp_path / "sites"))
    task, _ = draft_task(list(paths.values()), "died", time="days")
    clients = Clients(coordinator, tmp_path, task)
    for name, path in paths.items():
        clients.start(name, path, policy=Policy(allow=["profiles", "residuals"]))
    page.goto(coordinator.dashboard_link())
    page.get_by_role("link", name="Explain", exact=True).click()
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_text(f"Likely fault (units): {AWKWARD} at ward-0")).to_be_visible()
    clients.close()

    def drawn(figure, part):
        return expect(page.get_by_role("img", name=figure).locator(part))

    drawn("Standardised differences", ".ytick").to_contain_text([AWKWARD])
    drawn(f"{AWKWARD} by site", ".scatterlayer .js-line").to_have_count(4)
    drawn("smoker by site", ".barlayer .point").to_have_count(2 * 4)
    drawn("Survival", ".scatterlayer .js-line").to_have_count(1 + 4)
    drawn("died among like patients", ".ytick").to_have_count(4)
