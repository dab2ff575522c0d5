import pytest

from tests.support import write_blobs


@pytest.fixture
def register(monkeypatch):
    def register(kind, target, name="own"):
        target = target if ":" in target else f"tests.client.learners.plugins:{target}"
        monkeypatch.setenv(f"FEDSKEW_{kind.upper()}", f"{name}={target}")

    return register


@pytest.fixture
def blobs(tmp_path):
    write_blobs(tmp_path / "sites")
    return tmp_path / "sites"
