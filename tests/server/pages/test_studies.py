import pytest
from playwright.sync_api import expect

from fedskew_client.data.draft import draft_task
from fedskew_client.data.paths import find_shards
from fedskew_client.guard.policy import ALL, Policy
from tests.cluster import Clients, Gate
from tests.helpers import wards, write_tables

AWKWARD = "<img src=x onerror=alert(1)>"


@pytest.mark.slow
def test_a_study_is_started_from_the_form_followed_and_read(page, coordinator, tmp_path):
    frames = {s: f.rename(columns={"marker": AWKWARD}) for s, f in wards("number").items()}
    frames["ward-0"][AWKWARD] *= 1000
    paths = find_shards(write_tables(frames, tmp_path / "sites"))
    task, _ = draft_task(list(paths.values()), "stay")
    clients, gate = Clients(coordinator, tmp_path, task), Gate(1, "query.alone")
    for name, path in paths.items():
        clients.start(name, path, mods=[gate], policy=Policy(allow=[ALL]))
    page.goto(coordinator.dashboard_link())
    page.get_by_role("link", name="Study", exact=True).click()
    page.get_by_label("Candidates").fill("regression")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_text("Each site alone: fitting")).to_contain_text("left)", timeout=60_000)
    gate.open.set()
    expect(page.get_by_role("heading", name="Summary")).to_be_visible(timeout=60_000)
    clients.close()

    expect(page.get_by_role("heading", level=1)).to_have_text("Study for stay")
    assert page.locator("h2").all_inner_texts()[:2] == ["Likely faults in the data", "Summary"]
    expect(page.get_by_text(f"Mend the likely fault in {AWKWARD} at ward-0")).to_be_visible()
    expect(page.get_by_text("fedskew client --fix FILE")).to_be_visible()
    for figure in ("Calibration at each left-out site", "Gain in RMSE from federating"):
        expect(page.get_by_role("img", name=figure).locator(".errorbar").nth(3)).to_be_attached()
