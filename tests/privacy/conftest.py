import pytest

from tests.support import sites_of, write_blobs
from tests.system.conftest import clients, coordinator, server  # noqa: F401


@pytest.fixture
def sites(tmp_path):
    return sites_of(write_blobs(tmp_path / "shards"), tmp_path / "state")
