import pytest

from fedskew_client.guard.secret import SECRET_FILE, site_key
from fedskew_client.refusal import Refusal


def test_a_key_is_fixed_by_the_site_and_the_purpose(tmp_path):
    key = site_key(tmp_path / "a", "noise")
    assert key == site_key(tmp_path / "a", "noise")
    assert key not in (site_key(tmp_path / "a", "signing"), site_key(tmp_path / "b", "noise"))
    assert (tmp_path / "a" / SECRET_FILE).stat().st_mode & 0o077 == 0


def test_a_damaged_secret_is_refused_and_not_replaced(tmp_path):
    (tmp_path / SECRET_FILE).write_text("{")
    with pytest.raises(Refusal, match="secret cannot be read"):
        site_key(tmp_path, "noise")
    assert (tmp_path / SECRET_FILE).read_text() == "{"
