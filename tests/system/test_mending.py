"""A site with faults and its own words, through each way that a site is started."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from flwr.app import Context, Message, RecordDict
from typer.testing import CliRunner

from fedskew import InputError, predict
from fedskew.cli.app import app
from fedskew.flower.client import app as node_app
from fedskew.local.sites import local_fixes
from fedskew_client.data import draft_task, read_shard
from fedskew_client.guard.seal import new_seal, require_unchanged
from fedskew_client.refusal import Refusal
from fedskew_client.site import Site
from fedskew_common.queries.base import Setup
from fedskew_common.queries.introduction import DescribeData
from fedskew_common.task.fixes import load_fixes
from fedskew_common.task.schema import load_task, task_toml
from fedskew_common.wire.flower_internals import allow_messages
from fedskew_common.wire.kit import Kit
from fedskew_common.wire.records import pack
from tests.helpers import documented, run, train, write_tables

SECTION = '[sites.west]\nnames.outcome = "Befund"\nvalues.outcome.ill = "krank"\n'
FIXES = """site = "west"
[[fix]]
column = "marker"
factor = 0.25
why = "[red]Ask\\u001b[2J the laboratory"
[[fix]]
column = "smoker"
swap = ["never", "still"]
"""


@pytest.fixture(scope="module")
def study(clinics, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_tables(clinics, folder / "clean")
    west = clinics["west"].replace({"never": "still", "still": "never", "ill": "krank"})
    west = west.assign(marker=4 * west.marker).rename(columns={"outcome": "Befund"})
    write_tables(clinics | {"west": west}, folder / "sites")
    task, _ = draft_task([folder / "clean/west.csv"], "outcome")
    (folder / "sites/task.toml").write_text(task_toml(task) + SECTION)
    (folder / "fixes").mkdir()
    (folder / "fixes/west.toml").write_text(FIXES)
    return folder


def west_flags(study):
    return ["--task", study / "sites/task.toml", "--fix", study / "fixes/west.toml"]


def refused(*arguments):
    with pytest.raises(InputError) as error:
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return str(error.value)


@pytest.mark.slow
def test_a_local_federation_trains_and_predicts_as_on_the_clean_rows(study, tmp_path, capfd):
    where = ["--shards", study / "sites", "--fixes", study / "fixes", "--workers", 1]
    said = run("train", *where, "--rounds", 2, "--epochs", 2, "--out", tmp_path, "--json")
    assert json.loads(said)["model_sha256"] == train(study / "clean", "outcome")[0].model_sha256
    assert "west: Fixed marker: times 0.25; 120 cells changed" in capfd.readouterr().err
    clean = run("predict", tmp_path, study / "clean/west.csv")
    assert run("predict", tmp_path, study / "sites/west.csv", *west_flags(study)) == clean
    frame = pd.read_csv(study / "sites/west.csv")
    fixed = predict(tmp_path, frame, fix=study / "fixes/west.toml")
    assert (fixed.to_numpy() == predict(tmp_path, study / "clean/west.csv").to_numpy()).all()


@pytest.mark.slow
def test_inspect_shows_each_fix_and_its_note_as_text(study):
    shown = run("inspect", study / "sites/west.csv", *west_flags(study))
    assert "marker: times 0.25; 120 cells changed\n      [red]Ask [2J the laboratory" in shown
    other = [study / "sites/east.csv", *west_flags(study), "--site", "east"]
    assert "the fixes of the site 'west', and this is 'east'" in refused("inspect", *other)


@pytest.mark.slow
def test_a_kit_holds_its_own_section_and_a_client_its_own_fixes(
    study, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("FEDSKEW_TOKEN", server.token)
    task = ["--task", study / "sites/task.toml"]
    run("invite", "east", "west", "--server", server.url, *task, "--out", tmp_path)
    assert "Befund" not in (tmp_path / "east.kit").read_text()
    assert Kit.load(tmp_path / "west.kit").task.reading.names == {"outcome": "Befund"}
    flags = ["--data", study / "sites/west.csv", "--fix", study / "fixes/west.toml"]
    assert "and this is 'east'" in refused("client", "--kit", tmp_path / "east.kit", *flags)
    command = [sys.executable, "-m", "fedskew", "client", "--kit", tmp_path / "west.kit", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as client:
        try:
            assert "Fixed marker: times 0.25; 120 cells changed" in client.stderr.readline()
        finally:
            client.kill()


def test_a_flower_node_records_its_fixes_and_sends_none_of_its_own_words(study, tmp_path):
    files = {"data": "sites/west.csv", "task": "sites/task.toml", "fix": "fixes/west.toml"}
    node = {f"fedskew-{key}": str(study / path) for key, path in files.items()}
    context = Context(1, 1, node | {"fedskew-state": str(tmp_path)}, RecordDict(), {"out": "/out"})
    allow_messages()
    request = DescribeData(setup=Setup(job="train"))
    reply = node_app(Message(pack(request), 1, request.message_type), context)
    entry = json.loads((tmp_path / "audit.jsonl").read_text())
    assert [(fix["column"], fix["changed"] > 0) for fix in entry["fixes"]] == [
        ("marker", True),
        ("smoker", True),
    ]
    sent = reply.content.config_records["body"]["json"]
    assert "marker" in sent
    assert not [word for word in ("Befund", "krank", "laboratory", "factor") if word in sent]


def test_the_hash_and_the_seal_follow_the_fixed_rows(study, tmp_path):
    task, fixes = load_task(study / "sites/task.toml"), load_fixes(study / "fixes/west.toml").fix

    def site(fixes):
        return Site("west", study / "sites/west.csv", task, "cpu", tmp_path, fixes=fixes)

    assert site(fixes).shard.sha256 == read_shard(study / "clean/west.csv", task).sha256
    seal = new_seal(site(fixes))
    require_unchanged(site(fixes), seal)
    with pytest.raises(Refusal, match="has changed since the job began"):
        require_unchanged(site(fixes[:1]), seal)


def test_a_folder_of_fixes_has_a_file_for_some_of_the_sites(tmp_path):
    sites = ["north", "St. Mary"]
    assert local_fixes(tmp_path, sites) == {}
    (tmp_path / "north.toml").write_text(documented("data.md", "toml", "Fixes")[0])
    (tmp_path / "St%2E Mary.toml").write_text("")
    assert {k: len(v) for k, v in local_fixes(tmp_path, sites).items()} == {
        "north": 3,
        "St. Mary": 0,
    }


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ("wets.toml", "named after none of the sites, which are 'east', 'west'"),
        ("east.toml", "the fixes of the site 'west', and this is 'east'"),
        ("explain.json", "Give the folder DIR/fixes"),
    ],
)
def test_a_file_that_is_no_sites_fixes_is_an_error(tmp_path, file, said):
    (tmp_path / file).write_text(FIXES)
    with pytest.raises(InputError, match=said):
        local_fixes(tmp_path, ["east", "west"])
