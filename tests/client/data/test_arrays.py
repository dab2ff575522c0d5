import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedskew_client.data import find_shards, hold_out, read_shard, save_npz
from fedskew_common.base.errors import InputError, ShardError
from fedskew_common.task.schema import Task

X = np.arange(8 * 16, dtype=np.uint8).reshape(8, 4, 4)
Y = np.array([0, 2] * 4)


def npz(tmp_path, **arrays):
    np.savez(tmp_path / "a.npz", **{"x": X, "y": Y} | arrays)
    return tmp_path / "a.npz"


def test_an_npz_implies_its_task_and_holds_out_a_quarter(tmp_path):
    shard = read_shard(npz(tmp_path))
    assert (shard.task.classes, shard.task.numbered) == (["0", "1", "2"], True)
    assert shard.train.x.shape == (6, 4, 4, 1)
    assert sorted(shard.test.y) == [0, 2]
    assert read_shard(npz(tmp_path, x=np.ones((8, 3)))).task.numeric_features == 3


def test_a_shard_survives_its_file(tmp_path):
    shard = read_shard(npz(tmp_path, classes=["a", "b", "c"], groups=list("qqppssrr")))
    save_npz(shard, tmp_path / "b.npz")
    again = read_shard(tmp_path / "b.npz")
    assert again.task == shard.task
    np.testing.assert_array_equal(again.train.x, shard.train.x)
    assert len(set(again.test.groups)) == 1


@pytest.mark.parametrize("y", [Y[:, None], Y.astype(float), np.eye(3)[Y], Y.astype(">i2")])
def test_labels_in_other_shapes_are_the_same(tmp_path, y):
    assert read_shard(npz(tmp_path, y=y)).sha256 == read_shard(npz(tmp_path)).sha256


def test_an_npz_is_fitted_to_a_given_task(tmp_path):
    task = Task(kind="image", classes=["c", "A", "z"], size=(2, 3), channels=3)
    shard = read_shard(npz(tmp_path, classes=["a", "b", "c"]), task)
    assert shard.train.x.shape == (6, 2, 3, 3)
    np.testing.assert_array_equal(shard.train.y, read_shard(npz(tmp_path)).train.y == 0)


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"x": X / 255}, "uint8"),
        ({"x": np.zeros((8, 3, 4, 4), np.uint8)}, "channels last"),
        ({"x": np.full((8, 2), np.inf)}, "infinite"),
        ({"x": np.array([{}] * 8)}, "objects"),
        ({"y": Y[:5]}, "8 rows"),
        ({"y": Y - 1}, r"y\[0\] is -1"),
        ({"y": Y + 0.5, "classes": ["a", "b", "c"]}, "whole"),
        ({"y": Y * 10**9}, "9,999"),
        ({"y": np.ones((8, 3))}, "Multi-label"),
        ({"classes": ["a"]}, "1 names"),
        ({"x_train": X, "y_train": Y}, "x_test"),
        ({"x_train": X, "y_train": Y, "x_test": X[:0], "y_test": Y[:0]}, "no test rows"),
        ({"version": 3}, "Upgrade"),
    ],
)
def test_bad_arrays_name_the_cause(tmp_path, arrays, said):
    with pytest.raises(ShardError, match=said):
        read_shard(npz(tmp_path, **arrays))


def test_broken_and_missing_files_name_the_cause(tmp_path):
    with pytest.raises(ShardError, match="does not exist"):
        read_shard(tmp_path / "a.npz")
    path = npz(tmp_path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ShardError, match="not an npz"):
        read_shard(path)


def test_a_header_that_asks_for_terabytes_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "|u1", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ShardError, match="limit"):
        read_shard(tmp_path / "a.npz")


def test_reading_an_npz_loads_no_heavy_library(tmp_path):
    code = (
        "import sys, pathlib, fedskew_client.data as shards;"
        "shards.read_shard(pathlib.Path(sys.argv[1]));"
        "print({'pandas', 'PIL', 'sklearn', 'pyarrow', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, npz(tmp_path)]).strip() == b"set()"


def test_only_data_counts_as_a_client(tmp_path):
    with pytest.raises(InputError, match="no shards"):
        find_shards(tmp_path)
    clutter = ["manifest.json", "split.svg", "task.toml", "~$b.xlsx", ".a.csv", "README.txt"]
    for name in [*clutter, "b.XLSX", "a.v2.npz", "c.d/cat/1.png", "results/plot.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_shards(tmp_path)) == ["a.v2", "b", "c.d"]
    (tmp_path / "b.csv").touch()
    with pytest.raises(InputError, match="both be client 'b'"):
        find_shards(tmp_path)


rows = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 20)), min_size=2, max_size=200)


@settings(derandomize=True, deadline=None)
@given(rows, st.floats(0.05, 0.5))
def test_hold_out_is_stratified_and_keeps_groups_whole(rows, share):
    y, groups = np.array(rows).T
    kept, held = hold_out(y, None, share, "key")
    assert sorted([*kept, *held]) == list(range(len(y)))
    assert len(kept) and len(held)
    fair = np.bincount(y, minlength=5) * len(held) / len(y)
    assert np.abs(np.bincount(y[held], minlength=5) - fair).max() <= 1
    kept, held = hold_out(y, groups, share, "key")
    assert len(kept) + len(held) == len(y)
    assert not set(groups[kept]) & set(groups[held])
    assert bool(len(held)) == (len(set(groups)) > 1)


def test_a_rare_class_reaches_both_sides_in_groups():
    groups = np.arange(400) // 5
    y = ((groups < 4) & (np.arange(400) % 5 == 4)).astype(np.int64)
    assert [y[hold_out(y, groups, 0.25, key)[1]].sum() for key in range(10)] == [1] * 10
