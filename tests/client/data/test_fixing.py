"""A fixed shard is the shard that never had the fault."""

import numpy as np
import pytest

from fedskew_client.data import draft_task, read_inputs, read_shard, save_npz
from fedskew_common.base.errors import InputError, ShardError
from fedskew_common.task.fixes import Fix
from tests.client.data.test_tables import csv, patients, written
from tests.helpers import ROLES, wards, write_pictures

CLEAN = patients().assign(sex=[0, 1, 1] * 20, grade=[1, 2, 3, None] * 15)
TRADED = {"well": "ill", "ill": "well", "Süd": "None", "None": "Süd"}
FAULTS = {
    "factor": ({"age": CLEAN.age * 12}, [{"column": "AGE", "factor": 1 / 12}], [60]),
    "degrees": (
        {"age": CLEAN.age * 1.8 + 32},
        [{"column": "age", "factor": 5 / 9, "offset": -160 / 9}],
        [60],
    ),
    "in order": (
        {"dose": (CLEAN.dose * 10).fillna(999.9)},
        [{"column": "dose", "missing": [999.9]}, {"column": "dose", "factor": 0.1}],
        [2, 58],
    ),
    "beyond float32": ({"age": CLEAN.age + 1e10}, [{"column": "age", "offset": -1e10}], [60]),
    "numbers": ({"sex": 1 - CLEAN.sex}, [{"column": "sex", "swap": [0, 1]}], [60]),
    "categories": (
        {"ward": CLEAN.ward.replace(TRADED)},
        [{"column": "ward", "swap": ["süd", "None"]}],
        [CLEAN.ward.isin(TRADED).sum()],
    ),
    "code": ({"grade": CLEAN.grade.fillna(9)}, [{"column": "grade", "missing": [9]}], [15]),
    "classes": (
        {"outcome": CLEAN.outcome.replace(TRADED)},
        [{"column": "outcome", "swap": ["ill", "well"]}],
        [60],
    ),
}


@pytest.fixture
def clean(tmp_path):
    path = written(tmp_path, csv(CLEAN), "clean.csv")
    return read_shard(path, draft_task([path], "outcome", categories=["grade"])[0])


@pytest.mark.parametrize("fault", FAULTS)
def test_fixes_undo_a_fault_and_leave_the_file_alone(tmp_path, clean, fault):
    columns, fixes, changed = FAULTS[fault]
    path = written(tmp_path, text := csv(CLEAN.assign(**columns)))
    fixes = [Fix(**fix) for fix in fixes]
    fixed = read_shard(path, clean.task, fixes)
    assert (fixed.sha256, fixed.missing) == (clean.sha256, clean.missing)
    assert [fix.changed for fix in fixed.fixes] == changed
    assert path.read_text(encoding="utf-8") == text
    inputs = read_inputs(tmp_path / "clean.csv", clean.task)[0]
    np.testing.assert_array_equal(read_inputs(path, clean.task, fixes)[0], inputs)
    if fault != "code":
        assert read_shard(path, clean.task).sha256 != clean.sha256


def test_a_swap_names_classes_and_a_missing_label_leaves_its_row_out(tmp_path):
    frame = CLEAN.assign(outcome=[0, 1, 2, 3, 9, 0] * 10)
    path, kept = written(tmp_path, csv(frame)), frame[frame.outcome != 9]
    right = written(tmp_path, csv(kept.assign(outcome=(kept.outcome == 0) * 2)), "right.csv")
    task, _ = draft_task([right], "outcome", aliases={"no": ["0"], "yes": ["1", "2", "3"]})
    fixes = [Fix(column="outcome", missing=[9]), Fix(column="outcome", swap=("no", "yes"))]
    fixed = read_shard(path, task, fixes)
    assert fixed.sha256 == read_shard(right, task).sha256
    assert "once it is fixed are left out: 10, from row 6" in fixed.warnings[0]


def test_events_and_times_are_fixed(tmp_path):
    frame = wards("survival", [60])["ward-0"]
    right = written(tmp_path, csv(frame[5:]), "right.csv")
    task, _ = draft_task([right], **ROLES["survival"])
    weeks = (frame.days / 8).mask(frame.index < 5, -1)
    path = written(tmp_path, csv(frame.assign(died=np.where(frame.died, "no", "yes"), days=weeks)))
    fixes = [
        Fix(column="days", missing=[-1]),
        Fix(column="days", factor=8),
        Fix(column="died", swap=("0", "1")),
    ]
    assert read_shard(path, task, fixes).sha256 == read_shard(right, task).sha256


@pytest.mark.parametrize(
    ("fix", "said"),
    [
        ({"column": "weight", "factor": 2}, "has only the columns 'outcome', 'age'"),
        ({"column": "ward", "swap": ["Süd", "Nord"]}, "no value 'Nord' in the task. Swap two of"),
        ({"column": "outcome", "factor": 2}, "a factor needs numbers"),
        ({"column": "age", "swap": ["M", "nan"]}, "holds numbers, not 'M', 'nan'"),
        ({"column": "age", "factor": 1e307}, "row 2, column 'age'.* too large"),
    ],
)
def test_a_fix_that_does_not_fit_is_an_error(tmp_path, clean, fix, said):
    with pytest.raises(ShardError, match=said):
        read_shard(tmp_path / "clean.csv", clean.task, [Fix(**fix)])


def test_a_swap_of_one_value_is_an_error():
    with pytest.raises(InputError, match="two different values"):
        Fix.parse({"column": "sex", "swap": [1, "1.0"]}, "The fix")


def test_a_fix_that_changes_nothing_is_warned_of(tmp_path, clean):
    shard = read_shard(tmp_path / "clean.csv", clean.task, [Fix(column="age", missing=[-1])])
    assert "Fix 1 (column 'age') changed no cell" in shard.warnings[0]


def test_an_npz_file_is_fixed_like_its_table(tmp_path, clean):
    save_npz(clean, path := tmp_path / "site.npz")
    fixes = [Fix(**fix) for f in ("numbers", "categories", "classes") for fix in FAULTS[f][1]]
    fixed = read_shard(path, clean.task, [*fixes, Fix(column="grade", missing=[3])])
    assert [fix.changed for fix in fixed.fixes] == [60, *FAULTS["categories"][2], 60, 15]
    np.testing.assert_array_equal(fixed.train.y, 1 - clean.train.y)
    assert read_shard(path, clean.task, fixes * 2).sha256 == read_shard(path, clean.task).sha256


def test_an_image_folder_can_only_swap_classes(tmp_path):
    write_pictures(tmp_path, ["red"], 8)
    write_pictures(tmp_path, ["blue"], 4)
    shard = read_shard(tmp_path, None, [Fix(column="label", swap=("red", "blue"))])
    assert shard.task.classes == ["blue", "red"]
    assert np.bincount([*shard.train.y, *shard.test.y]).tolist() == [8, 4]
    with pytest.raises(ShardError, match="the only fix of a label is a swap"):
        read_shard(tmp_path, None, [Fix(column="label", missing=[0])])
