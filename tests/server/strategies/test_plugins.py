from pathlib import Path

import pytest

from fedskew import InputError, JobError, TrainSpec
from fedskew_server.jobs.registry import check_spec
from tests.support import resumed_after, run_in_memory, sites_of, write_blobs


@pytest.fixture
def sites(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples/strategies")
    ours = "averaged=my_strategies:Averaged,clipped=my_strategies:Clipped"
    others = "krum=flwr.serverapp.strategy:Krum,nothing=json:loads"
    monkeypatch.setenv("FEDSKEW_STRATEGIES", f"{ours},{others}")
    return sites_of(write_blobs(tmp_path / "shards"), tmp_path)


def test_a_flower_strategy_runs_and_resumes_with_its_attributes(sites, tmp_path):
    spec = TrainSpec(strategy="averaged", params={"memory": "0.25"}, rounds=3)
    whole = run_in_memory(sites, spec).result
    assert whole.params == {"memory": 0.25}
    assert whole.loss > run_in_memory(sites, TrainSpec(rounds=3)).result.loss
    assert resumed_after(2, sites, spec, tmp_path / "saved").model_sha256 == whole.model_sha256
    with pytest.raises(InputError, match=r"valid: .*memory"):
        check_spec(TrainSpec(strategy="averaged", params={"eta": 1}))


def test_one_of_flowers_other_strategies_runs(sites):
    assert run_in_memory(sites, TrainSpec(strategy="krum", rounds=2)).result.accuracy > 0.85


def test_both_halves_plug_in(sites, monkeypatch):
    spec = TrainSpec(strategy="clipped", params={"norm": 1e-9}, rounds=2)
    with pytest.raises(JobError, match="lacks the client half 'clipped'"):
        run_in_memory(sites, spec)
    monkeypatch.setenv("FEDSKEW_HOOKS", "clipped=my_strategies:ClipGradients")
    first, second = run_in_memory(sites, spec).result.rounds
    assert first.loss == pytest.approx(second.loss)


def test_what_is_no_strategy_is_refused(sites):
    with pytest.raises(InputError, match="must be a subclass"):
        check_spec(TrainSpec(strategy="nothing"))
