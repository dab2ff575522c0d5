"""`partition`, `task` and `inspect`, from sources to files."""

import gzip
import json
import shutil
import socket
from urllib.error import URLError
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from fedskew.cli import app
from fedskew.lab.partition import folder as partitioning
from fedskew.lab.partition.folder import partition
from fedskew.lab.sources import load_source
from fedskew_client.data import federation_task, find_shards, read_shard
from fedskew_client.guard.masker import fingerprint
from fedskew_common.base.errors import FedskewError, InputError
from fedskew_common.task.schema import load_task
from tests.helpers import documented


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "hospital": np.repeat(["north", "south", "west"], [120, 80, 40]),
            "patient": np.arange(240) // 2,
            "age": rng.integers(20, 90, 240),
            "ward": rng.choice(["a", "b"], 240),
            "y": rng.choice(["<ill> & [red]", "well"], 240),
        }
    )
    frame.to_csv(tmp_path / "all.csv", index=False)
    return tmp_path / "all.csv"


def test_digits_become_shards_a_manifest_and_a_chart(tmp_path):
    printed = json.loads(run("partition", "digits", "--out", tmp_path, "--alpha", 0.01, "--json"))
    assert printed == json.loads((tmp_path / "manifest.json").read_text())
    paths = find_shards(tmp_path)
    assert list(paths) == [f"client-{number:02}" for number in range(10)]
    assert federation_task(list(paths.values()), None) == (None, [])
    shards = [read_shard(path) for path in paths.values()]
    assert sum(len(shard.train) + len(shard.test) for shard in shards) == 1797
    assert all(len(shard.task.classes) == 10 and not shard.task.numbered for shard in shards)
    bars = ElementTree.parse(tmp_path / "split.svg").findall(".//{*}title")
    assert len(bars) == 10 + np.count_nonzero([c["train"] for c in printed["clients"].values()])


def test_other_shards_are_replaced_only_when_asked(tmp_path):
    partition("digits", tmp_path, 5)
    before = snapshot(tmp_path)
    partition("digits", tmp_path, 5)
    with pytest.raises(InputError, match="--overwrite"):
        partition("digits", tmp_path, 3)
    assert snapshot(tmp_path) == before
    (tmp_path / "client-00.npz").write_bytes(before["client-01.npz"])
    with pytest.raises(InputError, match="--overwrite"):
        partition("digits", tmp_path, 5)
    partition("digits", tmp_path, 3, overwrite=True)
    assert len(find_shards(tmp_path)) == 3


def test_a_users_own_file_is_never_replaced(table):
    with pytest.raises(InputError, match=r"all\.csv would count as one more client"):
        partition("digits", table.parent, overwrite=True)


def test_a_full_disk_leaves_the_old_shards(tmp_path, monkeypatch):
    def full(manifest):
        raise OSError("No space left on device")

    partition("digits", tmp_path)
    before = snapshot(tmp_path)
    monkeypatch.setattr(partitioning, "svg", full)
    with pytest.raises(OSError, match="No space"):
        partition("digits", tmp_path, seed=1, overwrite=True)
    assert snapshot(tmp_path) == before


def test_a_table_splits_by_its_column_and_repeats(tmp_path, table):
    out = tmp_path / "out"
    for _ in range(2):
        shown = run(
            "partition",
            table,
            "--out",
            out,
            "--label",
            "y",
            "--by",
            "hospital",
            "--group",
            "patient",
        )
    assert "west" in shown
    paths = list(find_shards(out).values())
    task, _ = federation_task(paths, None)
    assert [column.name for column in task.columns] == ["age", "ward"]
    shards = [read_shard(path, task) for path in paths]
    assert [(len(s.train), len(s.test)) for s in shards] == [(90, 30), (60, 20), (30, 10)]
    assert "<ill> & [red]" in [e.text for e in ElementTree.parse(out / "split.svg").iter()]


def test_ids_are_shared_out_whole(tmp_path):
    writers = np.arange(600) % 30
    np.savez(tmp_path / "a.npz", x=writers[:, None] * 1.0, y=np.arange(600) // 300, writer=writers)
    partition(tmp_path / "a.npz", tmp_path / "out", 3, "column", by="writer")
    shards = map(read_shard, find_shards(tmp_path / "out").values())
    assert [len({*s.train.x[:, 0], *s.test.x[:, 0]}) for s in shards] == [10, 10, 10]


def test_a_value_with_too_few_rows_is_named(tmp_path, table):
    with pytest.raises(InputError, match="hospital 'west' would have 10 test rows"):
        partition(table, tmp_path / "out", scheme="column", by="hospital", label="y", min_test=11)


def test_an_image_folder_is_a_source(tmp_path):
    for number in range(40):
        path = tmp_path / "in" / ("cat", "dog")[number % 2] / f"{'ab'[number // 20]}-{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), number).save(path)
    partition(tmp_path / "in", tmp_path / "out", scheme="column", by=r"^(\w)-")
    shard = read_shard(tmp_path / "out" / "client-01.npz")
    assert (shard.task.classes, shard.train.x.min() >= 20) == (["cat", "dog"], True)


def test_idx_folders(tmp_path):
    def write(name, array):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (tmp_path / name).write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))

    for part, rows in (("train", 6), ("t10k", 2)):
        write(f"{part}-images-idx3-ubyte.gz", np.arange(rows * 6).reshape(rows, 2, 3))
        write(f"{part}-labels-idx1-ubyte.gz", np.arange(rows) % 2)
    data = load_source(tmp_path)
    assert (data.train.x.shape, data.test.x[1, 1, 2, 0]) == ((6, 2, 3, 1), 11)
    cut = tmp_path / "t10k-images-idx3-ubyte.gz"
    cut.write_bytes(cut.read_bytes()[:-9])
    with pytest.raises(InputError, match="not a whole idx file"):
        load_source(tmp_path)


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Takes the network's place under torchvision: serves the files in a dict, by name."""
    served = {}

    def retrieve(url, filename, *_):
        assert socket.getdefaulttimeout()
        if (source := served.pop(url.rsplit("/", 1)[1], None)) is None:
            raise URLError("no route")
        shutil.copyfile(source, filename)

    monkeypatch.setenv("FEDSKEW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("torchvision.datasets.utils._get_redirect_url", lambda url, **_: url)
    monkeypatch.setattr("torchvision.datasets.utils._urlretrieve", retrieve)
    return served


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "cifar10", "cifar100"])
def test_a_failed_download_names_the_offline_ways(downloads, name):
    with pytest.raises(FedskewError, match=r"(?s)no route.*`digits`.*idx files"):
        load_source(name)


def test_mnist_is_downloaded_once(downloads, test_data):
    downloads.update({path.name: path for path in (test_data / "mnist").iterdir()})
    first = load_source("mnist")
    assert (len(first.train), len(first.test), downloads) == (60_000, 10_000, {})
    assert load_source("mnist").sha256 == first.sha256 == load_source(test_data / "mnist").sha256


@pytest.mark.parametrize("kept", [0, 5000])
def test_a_download_that_was_interrupted_while_unpacking_goes_on(
    downloads, test_data, tmp_path, kept
):
    downloads.update({path.name: path for path in (test_data / "mnist").iterdir()})
    whole = load_source("mnist")
    last = tmp_path / "cache/MNIST/raw/t10k-labels-idx1-ubyte"
    last.write_bytes(last.read_bytes()[:kept])
    assert load_source("mnist").sha256 == whole.sha256


def test_task_writes_a_file_and_keeps_an_edited_one(tmp_path, table):
    out = tmp_path / "task.toml"
    command = ["task", table, "--label", "y", "--group", "patient", "--class", "fine=well,ok"]
    run(*command, "--out", out)
    assert load_task(out).classes == ["<ill> & [red]", "fine"]
    assert run(*command) == out.read_text()
    with pytest.raises(InputError, match="--overwrite"):
        run(*command, "--ignore", "ward", "--out", out)


def test_inspect_prints_the_fingerprint_that_the_client_has(tmp_path, table):
    (policy := tmp_path / "policy.toml").write_text(documented("secure.md", "toml")[0])
    shown = run("inspect", table, "--label", "y", "--policy", policy, "--state", tmp_path / "s")
    assert fingerprint(tmp_path / "s") in shown
    assert "sums of 3 or more, with its 2 pinned peers" in shown
    assert "what scaling needs" not in shown


def test_inspect_shows_what_stays_and_what_leaves(tmp_path, table):
    task = tmp_path / "task.toml"
    run("task", table, "--label", "y", "--group", "patient", "--out", task)
    report = json.loads(run("inspect", table, "--task", task, "--json"))
    assert report["groups"] == 120
    assert sum(rows["test"] for rows in report["classes"].values()) == 60
    assert (report["leaves"]["train_rows"], report["leaves"]["test_groups"]) == (180, 30)
    assert "patient" not in json.dumps(report["leaves"])
    shown = run("inspect", table, "--label", "y")
    assert "number from 20 to 89" in shown
    assert all(name in shown for name in report["leaves"])
