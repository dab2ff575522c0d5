import os
from pathlib import Path

import pytest

from fedskew import Coordinator
from fedskew.embedded import embedded_server
from fedskew_server.service import Settings
from tests.cluster import Clients


@pytest.fixture(scope="session")
def test_data():
    if "FEDSKEW_TEST_DATA" not in os.environ:
        pytest.skip("FEDSKEW_TEST_DATA is unset, so there is no real data to test on")
    return Path(os.environ["FEDSKEW_TEST_DATA"])


@pytest.fixture
def server(tmp_path):
    with embedded_server(Settings(tmp_path / "server", grace=1)) as running:
        yield running


@pytest.fixture
def coordinator(server):
    with Coordinator(server.url, server.token) as coordinator:
        yield coordinator


@pytest.fixture
def clients(coordinator, tmp_path):
    clients = Clients(coordinator, tmp_path)
    yield clients
    clients.close()
