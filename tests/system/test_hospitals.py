"""The four heart-disease hospitals, through the real protocol and clients."""

from benchmarks.planted import hospitals
from fedskew_client.data import find_shards, save_npz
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
