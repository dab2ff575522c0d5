"""Sites draft from their own files, and one task comes of the drafts."""

import json
import tomllib

import pytest

from fedskew_client.data import read_shard
from fedskew_client.data.merge import load_drafts, merge_drafts
from fedskew_common.base.errors import InputError
from fedskew_common.task.schema import Task, load_task, save_task
from tests.client.data.test_tables import csv, patients, written
from tests.helpers import run


def draft(*columns, **keys):
    columns = [{"name": "weight"}, *columns]
    return Task(**{"kind": "table", "label": "y", "classes": [0, 1], "columns": columns} | keys)


def coded(name, *categories):
    return {"name": name, "type": "category", "categories": categories}


def test_one_merged_task_reads_the_same_patients_from_every_sites_file(tmp_path):
    frame = patients().assign(sex=["M", "F"] * 30)
    west = frame.replace({"sex": {"M": "male", "F": "female"}, "outcome": {"ill": 2, "well": 1}})
    west = west.rename(columns={"age": "Age (years)", "outcome": "status"}).assign(bed=1)
    west.to_csv(tmp_path / "west.csv", index=False, encoding="cp1252")
    flags = ["--label", "status", "--encoding", "cp1252", "--class", "ill=2", "--class", "well=1"]
    run("task", tmp_path / "west.csv", *flags, "--out", tmp_path / "west.toml")
    for site in ("east", "north"):
        path = written(tmp_path, csv(frame), f"{site}.csv")
        run("task", path, "--label", "outcome", "--out", tmp_path / f"{site}.toml")
    drafts = sorted(tmp_path.glob("*.toml"), reverse=True)

    wary = json.loads(run("task", *drafts, "--json"))
    assert [(c["kind"], c["columns"], c["proposed"].get("west")) for c in wary["conflicts"]] == [
        ("name", ["outcome"], None),
        ("name", ["age"], ['names.age = "Age (years)"']),
        ("spelling", ["sex"], ['values.sex.F = ["female"]', 'values.sex.M = ["male"]']),
        ("absent", ["bed"], None),
    ]
    shown = tomllib.loads(wary["conflicts"][2]["text"].split("\n", 1)[1])
    assert shown == {"sites": {"west": {"values": {"sex": {"F": ["female"], "M": ["male"]}}}}}

    def hashes(task):
        return {read_shard(d.with_suffix(".csv"), task.at(d.stem)).sha256 for d in drafts}

    assert len(hashes(Task(**wary["task"]))) == 2
    run("task", *drafts, "--accept", "--out", tmp_path / "task.toml")
    own = read_shard(tmp_path / "east.csv", load_task(tmp_path / "east.toml"))
    assert hashes(load_task(tmp_path / "task.toml")) == {own.sha256}


def test_equal_drafts_merge_to_themselves():
    one = draft(coded("a", "z", "b"), group="id", aliases={"1": [2]}, reading={"decimal": ","})
    assert merge_drafts({"east": one, "west": one}) == (one, [])


def test_conflicts_of_type_unit_range_and_codes_are_listed():
    usual = {"name": "chol", "unit": "mg/dL", "range": (80, 700)}
    other = {"name": "CHOL", "unit": "mmol/L", "range": (2, 18), "missing": [0]}
    task, conflicts = merge_drafts(
        {
            "a": draft(other, coded("sex", "F", "M"), group="mrn"),
            "b": draft(usual, {"name": "sex"}),
            "c": draft(usual | {"range": None}, {"name": "sex"}),
        }
    )
    said = {conflict.kind: conflict.text for conflict in conflicts}
    assert list(said) == ["unit", "missing", "type", "group"]
    assert "'mmol/L' at a, 'mg/dL' at b and c. The task has 'mg/dL'" in said["unit"]
    assert (task.columns[1].range, task.columns[1].missing) == ((80, 700), ["0"])
    assert (task.ignore, task.at("a").group, task.at("b").group) == (["sex"], "mrn", None)


def test_a_spelling_that_cannot_be_guessed_is_listed_beside_one_that_can():
    words = {"a": ("F", "M"), "b": ("female", "male"), "c": ("donna", "uomo")}
    task, conflicts = merge_drafts({s: draft(coded("sex", *w)) for s, w in words.items()}, True)
    assert "where c has 'donna', 'uomo'" in conflicts[1].text
    assert task.columns[1].categories == ["donna", "F", "M", "uomo"]


@pytest.mark.parametrize("names", [("week1", "week12"), ("sbp", "dbp"), ("ca", "cat")])
def test_other_columns_are_not_taken_for_one(names):
    task, conflicts = merge_drafts({name: draft({"name": name}) for name in names}, accept=True)
    assert ([c.kind for c in conflicts], len(task.columns)) == (["absent", "absent"], 1)


@pytest.mark.parametrize(
    ("other", "said"),
    [
        (draft(target="number", classes=[]), "differ in their target: 'class' at a, 'number' at b"),
        (draft({"name": "y"}, label="died"), "b has 'y' too"),
        (draft(columns=[{"name": "height"}]), "agree on no column"),
    ],
)
def test_drafts_of_different_studies_are_refused(other, said):
    with pytest.raises(InputError, match=said):
        merge_drafts({"a": draft(), "b": other})


def test_a_draft_is_named_after_its_site(tmp_path):
    (tmp_path / "west").mkdir()
    paths = [tmp_path / name for name in ("St%2E Mary.toml", "west/task.toml", "west.toml")]
    for path in paths:
        save_task(draft(), path)
    assert list(load_drafts(paths[:2])) == ["St. Mary", "west"]
    with pytest.raises(InputError, match="Two drafts are for the site 'west'"):
        load_drafts(paths)
    with pytest.raises(InputError, match="is not a draft"):
        load_drafts([paths[0], tmp_path / "east.csv"])


def test_classes_numbered_from_another_start_are_a_conflict(tmp_path):
    for site, classes in (("east", [0, 1]), ("west", [1, 2])):
        save_task(draft(classes=classes), tmp_path / f"{site}.toml")
    (conflict,) = json.loads(run("task", *sorted(tmp_path.iterdir()), "--json"))["conflicts"]
    assert "east has 0 to 1 where west has 1 to 2" in conflict["text"]
