import pytest

from fedskew import Coordinator
from fedskew.embedded import embedded_server
from fedskew_server.service import Settings
from tests.cluster import Clients
from tests.support import write_blobs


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


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("shards"))
