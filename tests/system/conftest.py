import pytest

from tests.support import write_blobs


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("shards"))
