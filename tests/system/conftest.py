import pytest

from tests.cluster import Clients
from tests.support import write_blobs


@pytest.fixture
def clients(coordinator, tmp_path):
    clients = Clients(coordinator, tmp_path)
    yield clients
    clients.close()


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("shards"))
