import pytest

from tests.released.install import install


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The environment of a process that runs 0.1.0."""
    return install("0.1.0", tmp_path_factory.mktemp("released"))
