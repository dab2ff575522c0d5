import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture
def page(server):
    """A page that fails the test on any console error, dialog or request to another host."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("Chromium is not installed")
    faults, own = [], (server.url, "file:", "data:", "blob:")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"])
        page = browser.new_page()
        page.set_default_timeout(60_000)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        yield page
        browser.close()
    assert faults == []
