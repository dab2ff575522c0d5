import numpy as np
import pytest

from fedskew_common.base.errors import JobError
from fedskew_server.jobs.measure.spec import MeasureSpec
from fedskew_server.jobs.train.spec import TrainSpec
from fedskew_server.strategies import STRATEGIES
from tests.support import request_of, resumed_after, run_in_memory, sites_of, write_blobs

pytestmark = pytest.mark.slow


def failing(*_):
    return 1 / 0


@pytest.fixture
def sites(tmp_path):
    paths = write_blobs(tmp_path / "shards", clients=4)
    return sites_of(paths, tmp_path, public=paths["client-00"])


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_learns_repeats_and_resumes(strategy, sites, tmp_path):
    params = {"groups": "client-00,client-01;client-02"} if strategy == "clustered" else {}
    spec = TrainSpec(strategy=strategy, params=params, rounds=5, epochs=3, fraction=0.75)
    whole = run_in_memory(sites, spec).result
    assert whole.accuracy > 0.85
    resumed = resumed_after(3, sites[::-1], spec, tmp_path / "checkpoint")
    assert resumed.model_sha256 == whole.model_sha256
    assert resumed.by_client == whole.by_client
    assert [played.round for played in resumed.rounds] == [1, 2, 3, 4, 5]


def test_another_seed_gives_another_model(sites):
    hashes = {run_in_memory(sites, TrainSpec(rounds=1, seed=s)).result.model_sha256 for s in (0, 1)}
    assert len(hashes) == 2


def test_a_fraction_samples_different_clients_and_evaluates_all(sites):
    trained = []

    def note(name):
        def mod(message, context, call_next):
            trained.extend([name] * (message.metadata.message_type == "train"))
            return call_next(message, context)

        return [mod]

    spec = TrainSpec(rounds=6, epochs=1, fraction=0.5)
    result = run_in_memory(sites, spec, mods={site.name: note(site.name) for site in sites}).result
    assert [played.trained for played in result.rounds] == [2] * 6
    assert len(trained) == 12
    assert len(set(trained)) == len(result.by_client) == 4


def test_the_mean_weighs_clients_by_test_rows(sites):
    result = run_in_memory(sites, TrainSpec(rounds=1, epochs=1)).result
    scores = result.by_client.values()
    for name in ("accuracy", "f1", "kappa"):
        mean = np.average([getattr(s, name) for s in scores], weights=[s.rows for s in scores])
        assert getattr(result, name) == pytest.approx(mean)


def test_a_measurement_resumes_to_the_same_result(sites, tmp_path):
    spec = MeasureSpec(min_steps=20)
    whole = run_in_memory(sites, spec).result
    assert len(whole.accuracy) == 4
    assert whole.dataskew == np.median(list(whole.by_origin.values()))
    assert resumed_after(3, sites, spec, tmp_path / "checkpoint") == whole


def test_one_origin_is_the_papers_formula(sites):
    result = run_in_memory(sites, MeasureSpec(origins=1, min_steps=0, epochs=1)).result
    (row,) = result.accuracy.values()
    values = list(row.values())
    assert result.dataskew == pytest.approx((max(values) - min(values)) / np.mean(values))


def test_large_federations_sample_ten_origins_by_seed(tmp_path):
    sites = sites_of(write_blobs(tmp_path / "shards", clients=13, rows=20), tmp_path)
    quick = {"min_steps": 0, "epochs": 1}
    origins = [
        set(run_in_memory(sites, MeasureSpec(**quick, **more)).result.by_origin)
        for more in ({"seed": 0}, {"seed": 1}, {"origins": "all"})
    ]
    assert list(map(len, origins)) == [10, 10, 13]
    assert origins[0] != origins[1]


def test_a_lost_origin_costs_only_itself(sites):
    whole = run_in_memory(sites, MeasureSpec(min_steps=20)).result
    sites[1].learner.train = failing
    result = run_in_memory(sites, MeasureSpec(min_steps=20)).result
    assert result.accuracy == {o: row for o, row in whole.accuracy.items() if o != "client-01"}
    assert result.missing_reasons == {"client-01": "it failed with ZeroDivisionError; see its log"}


def test_a_failing_client_is_still_scored_and_another_stands_in(sites):
    sites[1].learner.train = failing
    result = run_in_memory(sites, TrainSpec(rounds=8, epochs=1, fraction=0.25)).result
    assert [played.trained for played in result.rounds] == [1] * 8
    assert ["client-01"] in [played.missing for played in result.rounds]
    assert len(run_in_memory(sites, TrainSpec(rounds=1)).result.by_client) == 4
    for site in sites:
        site.learner.train = failing
    with pytest.raises(JobError, match="ZeroDivisionError"):
        run_in_memory(sites, TrainSpec(fraction=0.25))


def test_the_majoritys_task_binds(tmp_path):
    paths = write_blobs(tmp_path / "shards")
    np.savez(paths["client-00"], x=np.ones((40, 2), np.float32), y=np.arange(40) % 3)
    result = run_in_memory(sites_of(paths, tmp_path), TrainSpec(rounds=1)).result
    assert list(result.by_client) == ["client-01", "client-02"]
    assert "its task differs" in result.missing_reasons["client-00"]


def test_sites_that_lack_the_last_class_train_the_same_model(tmp_path):
    paths = write_blobs(tmp_path / "shards", classes=2)
    np.savez(paths["client-02"], x=np.ones((40, 6), np.float32), y=np.arange(40) % 4)
    outcome = run_in_memory(sites_of(paths, tmp_path), TrainSpec(rounds=1))
    assert outcome.result.missing == []
    assert outcome.models["model"].card.task.classes == ["0", "1", "2", "3"]


def test_tables_are_scaled_by_the_whole_federation(sites):
    asked = []

    def note(message, context, call_next):
        asked.append(request_of(message))
        return call_next(message, context)

    run_in_memory(sites, TrainSpec(rounds=1), mods={"client-00": [note]})
    pooled = np.concatenate([site.shard.train.x for site in sites]).astype(float)
    np.testing.assert_allclose(asked[-1].setup.scaling.mean, pooled.mean(axis=0))
    np.testing.assert_allclose(asked[-1].setup.scaling.std, pooled.std(axis=0))


def test_a_changed_shard_is_noticed_by_the_next_job(sites, tmp_path):
    before = run_in_memory(sites, TrainSpec(rounds=1)).result.clients["client-00"].train_rows
    write_blobs(tmp_path / "shards", clients=1, rows=160)
    after = run_in_memory(sites, TrainSpec(rounds=1)).result.clients["client-00"].train_rows
    assert (before, after) == (60, 120)


def test_divergence_fails_at_once_with_the_remedy(sites):
    with pytest.raises(JobError, match="lower the learning rate"):
        run_in_memory(sites, TrainSpec(lr=100, epochs=30))
