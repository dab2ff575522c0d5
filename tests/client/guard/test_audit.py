import json

from fedskew_client.guard import audit
from fedskew_common.queries.introduction import Describe, Identify
from tests.client.guard.asking import SETUP, ask, audited


def test_refusals_are_logged_too(sites):
    reason = ask(sites[0], Describe(setup=SETUP), jobs=[])
    (entry,) = audited(sites[0])
    assert (entry["request"], entry["error"]) == ("query.describe", reason)


def test_what_cannot_be_logged_is_not_sent(sites):
    (sites[0].state / audit.AUDIT_FILE).mkdir(parents=True)
    assert ask(sites[0], Describe(setup=SETUP)) == "it cannot write its audit log"


def test_the_log_is_bounded_and_drops_its_oldest_lines(sites, monkeypatch):
    monkeypatch.setattr(audit, "FILE_BYTES", 2000)
    ask(sites[0], Describe(setup=SETUP), jobs=[])
    for _ in range(100):
        ask(sites[0], Identify())
    files = list(sites[0].state.glob("audit*"))
    assert len(files) == 1 + audit.OLDER_FILES
    assert all(file.stat().st_size <= 2000 for file in files)
    lines = [line for file in files for line in file.read_text().splitlines()]
    assert {json.loads(line)["request"] for line in lines} == {"query.identify"}
