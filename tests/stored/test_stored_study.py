"""What releases from 0.2.0 on stored for a study opens whole. `freeze_study.py` wrote it."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

import fedskew
from fedskew.cli.report import report_of
from fedskew_client.data import find_shards
from fedskew_client.guard.accountant import epsilon_of
from fedskew_client.guard.gate import load_policy
from fedskew_client.guard.ledger import read_record
from fedskew_client.guard.masker import fingerprint
from fedskew_client.guard.promises import promises_in
from fedskew_common.models.state import State
from fedskew_common.task.fixes import load_fixes
from fedskew_common.task.schema import load_task
from tests.stored.freeze_study import STOPPED
from tests.stored.test_stored import assert_whole
from tests.support import run_in_memory, sites_of

SAMPLES = sorted(path.parent for path in Path(__file__).parent.glob("*/study"))


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored") / "study"


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def test_fixes_and_a_demanding_policy_lose_nothing(folder):
    for name, load in {"fixes.toml": load_fixes, "policy.toml": load_policy}.items():
        assert_whole(tomllib.loads((folder / name).read_text()), load(folder / name))


def test_each_kind_of_model_predicts_the_same_and_has_its_report(folder, expected):
    for name, risks in expected["p(ill)"].items():
        predicted = fedskew.predict(folder / name, folder.parent / "table.csv")
        assert predicted["p(ill)"].tolist() == pytest.approx(risks, abs=1e-4)
        assert "client-01" in report_of(folder / name)


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_job_goes_on_from_its_checkpoint(folder, expected, name):
    shards = folder.parent / "shards"
    sites = sites_of(find_shards(shards), folder / "new", load_task(shards / "task.toml"))
    resumed, anew = [], []
    checkpoint = State.load(folder / f"{name}.checkpoint")
    result = run_in_memory(sites, STOPPED[name], on_event=resumed.append, checkpoint=checkpoint)
    run_in_memory(sites, STOPPED[name], on_event=anew.append)
    assert len(resumed) < len(anew)
    ours, theirs = result.result.model_dump(mode="json"), expected["finished"][name]
    made = (r.get("candidates", [r])[0] for r in (ours, theirs))
    scores = [(r.get("validation") or r)["by_client"]["client-01"] for r in made]
    assert scores[0]["auroc"] == pytest.approx(scores[1]["auroc"])


def test_a_site_keeps_its_key_its_masks_and_what_it_has_spent(folder, expected):
    state = folder / "state-0"
    assert fingerprint(state) == expected["fingerprint"]
    with promises_in(state) as promises:
        assert promises.secret.hex() == expected["secret of masks"]
    record = read_record(state)
    assert epsilon_of(record.entries.values(), record.delta) == pytest.approx(expected["epsilon"])
