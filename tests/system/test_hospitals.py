"""The four heart-disease hospitals, through the real protocol and clients."""

import re

import pytest

from benchmarks.planted import hospitals
from fedskew_client.data import draft_task, find_shards, save_npz
from fedskew_server.jobs.measure.spec import MeasureSpec
from tests.support import run_in_memory, sites_of


def measured(folder, planted):
    for name, shard in planted.shards.items():
        save_npz(shard, folder / f"{name}.npz")
    return run_in_memory(sites_of(find_shards(folder), folder / "state"), MeasureSpec()).result


def test_the_real_sites_are_skewed(tmp_path, test_data):
    result = measured(tmp_path, hospitals(False, 0, test_data))
    assert result.skewed
    assert "label" in result.kinds
    low, high = result.interval
    assert result.citation.startswith(
        f"Dataskew {result.dataskew:.3f} (95% interval {low:.3f} to {high:.3f};"
        " median of 4 origins, 4 clients; mlp, 300 to 304 steps of sgd"
    )
    assert f"seed 0; fedskew {result.versions['fedskew']}" in result.citation


def test_the_same_rows_shuffled_are_not(tmp_path, test_data):
    result = measured(tmp_path, hospitals(True, 0, test_data))
    assert (result.skewed, result.kinds, len(result.groups)) == (False, [], 1)
    assert result.verdict == "undecided"  # 920 rows cannot rule out a gap of 5 points.


@pytest.mark.slow
def test_the_stroke_countries_differ_and_none_is_blamed(tmp_path, test_data):
    paths = find_shards(test_data / "stroke/countries")
    task, _ = draft_task(list(paths.values()), "outcome")
    result = run_in_memory(sites_of(paths, tmp_path, task), MeasureSpec()).result
    assert (result.verdict, result.outliers, result.conflicts) == ("differ", [], [])
    assert "label" in result.kinds
    assert not {"alike", "check"} & set(re.findall(r"\w+", " ".join(result.summary)))
