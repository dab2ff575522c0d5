"""Sites that write one thing in different ways."""

import numpy as np
import pytest

from fedskew_client.data import draft_task, federation_task, read_shard
from fedskew_client.data.spelling import check_labels, same_values
from fedskew_common.base.errors import InputError
from fedskew_common.task.schema import load_task, task_toml
from tests.client.data.test_tables import csv, patients, written


def two_sites(tmp_path, column, east, west):
    frames = {"east.csv": east, "west.csv": west}
    return [
        written(
            tmp_path, csv(patients().assign(**{column: list(values) * (60 // len(values))})), name
        )
        for name, values in frames.items()
    ]


@pytest.mark.parametrize(
    ("east", "west"),
    [(("no", "yes"), (0, 1)), ((False, True), (0, 1)), (("benign", "malignant"), "BM")],
)
def test_labels_spelled_differently_stop_the_draft_with_the_mapping(tmp_path, east, west):
    paths = two_sites(tmp_path, "outcome", east, west)
    flags = f"--class {east[0]}={west[0]} --class {east[1]}={west[1]}"
    with pytest.raises(InputError, match=flags):
        federation_task(paths, "outcome")
    aliases = {str(name): [str(label)] for name, label in zip(east, west, strict=True)}
    task, warnings = draft_task(paths, "outcome", aliases=aliases)
    assert not warnings
    assert len({read_shard(path, task).sha256 for path in paths}) == 1


def test_sites_that_share_no_label_are_warned_of(tmp_path):
    _, warnings = draft_task(two_sites(tmp_path, "outcome", ("well", "ill"), (1, 2)), "outcome")
    assert "The sites share no label: east.csv has 'ill', 'well' where west.csv" in warnings[0]


def test_labels_numbered_from_one_beside_from_zero_are_warned_of(tmp_path):
    _, warnings = draft_task(two_sites(tmp_path, "outcome", (0.0, 1.0), (1, 2)), "outcome")
    assert "east.csv has 0 to 1 where west.csv has 1 to 2" in warnings[0]


def test_categories_spelled_differently_are_warned_of_with_lines_to_paste(tmp_path):
    name = 'Sex [at "birth"]'
    paths = two_sites(tmp_path, name, ("male", "female", "unknown"), ("M", "F", "unknown"))
    task, (warning,) = draft_task(paths, "outcome")
    advice, lines = warning.split("\n", 1)
    assert "take 'M', 'F' out of its categories" in advice
    text = task_toml(task).replace('"F", ', "").replace('"M", ', "") + lines
    task = load_task(written(tmp_path, text, "task.toml"))
    assert len({read_shard(path, task).sha256 for path in paths}) == 1


@pytest.mark.parametrize(
    ("sites", "same"),
    [
        (["m f", "male female", "man woman", "m f"], "male:m female:f man:m woman:f"),
        (["no yes", "0 1"], "0:no 1:yes"),
        (["no yes", "1 2"], ""),
        (["s m", "single separated married"], "married:m"),
        (["single separated married", "s m"], "m:married"),
        (["m f", "m male"], ""),
    ],
)
def test_only_a_spelling_with_one_meaning_is_proposed(sites, same):
    found = same_values({str(at): values.split() for at, values in enumerate(sites)})
    assert found == dict(pair.split(":") for pair in same.split())


@pytest.mark.parametrize(
    "sites", [("ab", "bc", "cd"), ("a", "b"), ("01", "0"), (["no"], ["yes"]), ("01", "12", "23")]
)
def test_plain_label_skew_is_no_spelling(sites):
    assert check_labels({str(site): list(site) for site in sites}, {}) == []


def test_arrays_labelled_one_and_two_have_two_classes(tmp_path):
    paths = [tmp_path / "a.npz", tmp_path / "b.npz"]
    for path in paths:
        np.savez(path, x=np.eye(20), y=[1, 2] * 10)
    task, warnings = federation_task(paths, None)
    assert (task.classes, len(warnings)) == (["1", "2"], 1)
    assert set(read_shard(paths[0], task).train.y) == {0, 1}
    assert "no row of class '0'" in draft_task(paths[:1])[1][0]
    np.savez(paths[1], x=np.eye(20), y=[0, 2] * 10)
    assert federation_task(paths, None) == (None, [])
