"""Units, ranges, missing codes and each site's own names."""

import tomllib

import numpy as np
import pytest

from fedskew_client.data import read_inputs, read_shard, save_npz
from fedskew_common.base.errors import InputError, TaskMismatch
from fedskew_common.task.fixes import Fix
from fedskew_common.task.schema import Task, task_toml
from tests.client.data.test_tables import written
from tests.helpers import documented

PLAIN = """
kind = "table"
label = "outcome"
classes = ["healthy", "disease"]
[[columns]]
name = "age"
[[columns]]
name = "sex"
type = "category"
categories = ["F", "M"]
"""
CHOL, READING, SITES = (
    documented("data.md", "toml", heading)[0]
    for heading in ("The data dictionary", "A site's own names", "One file for all sites")
)
HEADER = "age,sex,chol,outcome\n"
ROWS = "0,M,200,healthy\n50,F,80,disease\n60,M,700,disease\n70,F,250,healthy\n"


def task_of(*more):
    return Task.parse(tomllib.loads(PLAIN + CHOL + "".join(more)), "The task")


def sha256(tmp_path, text, task, fixes=()):
    return read_shard(written(tmp_path, text), task, fixes).sha256


def test_codes_and_values_out_of_range_are_missing_in_their_column_only(tmp_path):
    odd = ["0.0", "Not done", "79.9", "701"]
    path = written(tmp_path, HEADER + ROWS + "".join(f"0,F,{cell},healthy\n" for cell in odd))
    shard = read_shard(path, task_of())
    assert shard.missing == {"chol": 4}
    assert list(map(str, shard.ruled_out)) == [
        "In column 'chol', 2 values count as missing: outside its range of 80 to 700 mg/dL."
    ]


def test_fixes_come_before_the_range(tmp_path):
    small = ROWS
    for value in (200, 80, 700, 250):
        small = small.replace(f",{value},", f",{value / 38.67:.9f},")
    fixes, task = [Fix(column="chol", factor=38.67)], task_of()
    assert sha256(tmp_path, HEADER + small, task, fixes) == sha256(tmp_path, HEADER + ROWS, task)
    unfixed = read_shard(written(tmp_path, HEADER + small), task)
    assert unfixed.missing == {"chol": 4}
    assert "a fix can convert them" in str(unfixed.ruled_out[0])


def test_an_npz_file_has_the_range_and_the_codes_too(tmp_path):
    bare = Task.parse(tomllib.loads(PLAIN + '[[columns]]\nname = "chol"'), "The task")
    table = written(tmp_path, HEADER + ROWS + "1,F,0,healthy\n2,M,999,disease\n")
    save_npz(read_shard(table, bare), path := tmp_path / "site.npz")
    shard = read_shard(path, task_of())
    assert shard.sha256 == read_shard(table, task_of()).sha256
    assert (shard.missing, len(shard.ruled_out[0].rows)) == ({"chol": 2}, 1)


def test_a_sites_own_names_give_the_same_shard_and_do_not_leave(tmp_path):
    own = "Ward report\nnum,Cholesterol (total),sex,age,chol\n"
    own += "healthy,200,1,0,x\n3,80,female,50,x\n1,700,M,60,x\nhealthy,250,2.0,70,x\n"
    assert sha256(tmp_path, own, task_of(READING)) == sha256(tmp_path, HEADER + ROWS, task_of())
    assert task_of(READING, SITES).shared().model_dump_json() == task_of().model_dump_json()
    with pytest.raises(TaskMismatch, match=r"no column 'num'.* names\.outcome = ") as error:
        sha256(tmp_path, HEADER + ROWS, task_of(READING))
    assert "num" not in error.value.public


def test_a_sites_own_spelling_comes_before_the_tasks(tmp_path):
    turned = ROWS.replace("M", "_").replace("F", "M").replace("_", "F")
    task = task_of('[reading]\nvalues.sex = {F = "M", M = "F"}')
    assert sha256(tmp_path, HEADER + turned, task) == sha256(tmp_path, HEADER + ROWS, task_of())


def test_a_section_overrides_only_what_it_gives_also_after_it_was_sent():
    task = task_of(READING, 'encoding = "utf-16"\n', SITES, 'encoding = "utf-8"')
    assert Task.parse(tomllib.loads(task_toml(task)), "The task") == task
    sent = Task.model_validate_json(task.model_dump_json())
    north, south, other = map(sent.at, ("north", "south", "other"))
    assert north.reading.names == {"outcome": "num", "chol": "Kolesterol"}
    assert [t.reading.encoding for t in (north, south, other)] == ["cp1252", "utf-8", "utf-16"]
    assert (north.group, south.group) == (None, "MRN")
    assert "MRN" not in north.model_dump_json()


def test_an_unknown_category_can_count_as_missing(tmp_path):
    path = written(tmp_path, HEADER + ROWS + "1,X,99,healthy\n2,,99,disease\n3,x,99,disease\n")
    with pytest.raises(TaskMismatch, match="row 6, column 'sex': 'X'") as error:
        read_shard(path, task_of())
    remedy = 'unknown_categories = "missing"'
    assert remedy in str(error.value)
    assert remedy in error.value.public
    task, told = task_of(f"[reading]\n{remedy}"), []
    shard = read_shard(path, task)
    assert shard.missing == {"sex": 3}
    assert "2 values count as missing: not among its categories. It has 'X'" in str(
        shard.ruled_out[0]
    )
    x, names = read_inputs(path, task, tell=told.append)
    assert [names[row] for row in told[0].rows] == ["row 6", "row 8"]
    np.testing.assert_array_equal(x[4:, 2:], 0)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ('[[columns]]\nname = "a"\nrange = [2, 1]', r"\[lowest, highest\]"),
        ('[[columns]]\nname="a"\ntype="category"\ncategories=[1, 9]\nmissing=9', "Take it out"),
        ('[reading]\nnames.Cholesterol = "chol"', "not a column of the task.* left of the ="),
        ('[reading]\nnames = {age = "a", sex = "A"}', "appears twice"),
        ('[sites.b]\nvalues.sex.male = "M"', "sites.b.values.sex has 'male'.* one of 'F', 'M'"),
        ("[sites.b]\nvalues.sex = {F = 1, M = 1.0}", "appears twice"),
        ("[sites.b]\nvalues.age.old = 1", "has no categories"),
        ('[sites.b]\ngroup = "age"', "appears twice"),
        ('[sites.b]\nlabel = "y"', "sites.b.label: is unknown"),
    ],
)
def test_a_wrong_dictionary_names_its_cause(lines, said):
    with pytest.raises(InputError, match=said):
        task_of(lines)


def test_a_task_without_a_dictionary_has_none_of_its_keys():
    dumped = Task.parse(tomllib.loads(PLAIN), "The task").at("north").model_dump()
    assert list(dumped["columns"][0]) == ["name", "type", "categories"]
    assert list(dumped["reading"]) == ["encoding", "decimal", "header", "sheet", "loader"]
    assert "sites" not in dumped
