import pytest

from tests.support import sites_of, write_blobs


@pytest.fixture
def sites(tmp_path):
    return sites_of(write_blobs(tmp_path / "shards"), tmp_path / "state")
