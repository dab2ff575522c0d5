import numpy as np
import pytest
import torch

from fedskew import InputError
from fedskew_client.learners.saved import open_model, score_groups
from fedskew_common.base.names import join_names, kept_model, split_names
from fedskew_common.queries.base import Setup
from fedskew_common.queries.models import Evaluate, Train
from fedskew_server.jobs.recommend.spec import RecommendSpec
from fedskew_server.jobs.registry import check_spec
from fedskew_server.jobs.train.spec import TrainSpec
from tests.support import CPU, request_of, resumed_after, run_in_memory, sites_of, write_blobs

pytestmark = pytest.mark.slow

RUN = {"rounds": 12, "epochs": 4}


def federation(folder, shifted=(), clients=6):
    """The `shifted` clients call each class by the next one's name."""
    paths = write_blobs(folder / "shards", clients=clients, rows=200)
    for name in shifted:
        shard = dict(np.load(paths[name]))
        np.savez(paths[name], x=shard["x"], y=(shard["y"] + 1) % 3)
    return paths, sites_of(paths, folder)


def noting(sites, requests):
    def note(name):
        def mod(message, context, call_next):
            requests.append((name, request_of(message)))
            return call_next(message, context)

        return [mod]

    return {site.name: note(site.name) for site in sites}


def test_without_skew_no_rival_is_clearly_ahead_and_the_race_keeps_to_validation_rows(tmp_path):
    _, sites = federation(tmp_path)
    requests = []
    result = run_in_memory(sites, RecommendSpec(**RUN), mods=noting(sites, requests)).result
    assert all(abs(rival.lead) < rival.noise for rival in result.candidates[1:])
    assert "could not tell whether the clients differ" in result.reason
    assert 2 < result.cost <= 3
    rounds = [len(candidate.scores) for candidate in result.candidates]
    assert min(rounds) == max(rounds) > 10
    raced = [r for _, r in requests if isinstance(r, Train | Evaluate) and r.setup.job == "train"]
    assert all(request.holdout for request in raced)
    assert {request.part for request in raced if isinstance(request, Evaluate)} == {"validation"}


def test_validation_rows_are_apart_from_the_rows_trained_on(tmp_path):
    site = federation(tmp_path)[1][0]
    setup = Setup(job="train")

    def rows(*which):
        examples = site.learner._examples(site, setup, *which)
        x, _ = next(examples.batches(torch.arange(len(examples.labels)), 1000))
        return set(map(tuple, x.tolist()))

    kept, held = rows("train", True), rows("validation", True)
    assert (len(held), kept & held, kept | held) == (30, set(), rows("train", False))


def test_conflicting_groups_get_their_own_models_only_when_asked(tmp_path):
    _, sites = federation(tmp_path, shifted=["client-01", "client-03", "client-05"])
    spec = TrainSpec(strategy="auto", per_site=True, **RUN)
    auto = run_in_memory(sites, spec).result
    assert auto.strategy == auto.recommendation.strategy
    assert auto.accuracy > 0.9
    again = TrainSpec(strategy=auto.strategy, params=auto.recommendation.params, **RUN)
    assert run_in_memory(sites, again).result.by_client == auto.by_client
    resumed = resumed_after(20, sites, spec, tmp_path / "checkpoint")
    assert resumed.recommendation == auto.recommendation
    assert resumed.by_client == auto.by_client

    single = run_in_memory(sites, RecommendSpec(**RUN)).result
    assert not {"clustered", "local", "ditto", "finetune"} & {c.strategy for c in single.candidates}
    assert "--per-site" in single.reason


@pytest.mark.parametrize("strategy", ["clustered", "hierarchical", "ifca"])
def test_clustering_finds_planted_groups_and_places_a_new_site(strategy, tmp_path):
    paths, sites = federation(tmp_path, ["client-01", "client-03", "client-05", "client-06"], 7)
    plain = run_in_memory(sites[:6], TrainSpec(rounds=6)).result
    outcome = run_in_memory(sites[:6], TrainSpec(strategy=strategy, rounds=6))
    assert sorted(outcome.result.models.values()) == [list(paths)[0:6:2], list(paths)[1:6:2]]
    assert outcome.result.accuracy > plain.accuracy + 0.15
    for name, model in outcome.models.items():
        model.save(tmp_path / f"{name}.safetensors")
    best = next(iter(score_groups(tmp_path, paths["client-06"], None, CPU)[1]))
    assert "client-01" in outcome.result.models[best]


def test_personal_models_stay_at_their_sites(tmp_path):
    _, sites = federation(tmp_path, ["client-01"], 2)
    outcome = run_in_memory(sites, TrainSpec(strategy="local", rounds=2))
    assert (outcome.models, outcome.result.model_sha256) == ({}, None)
    assert outcome.result.worst_accuracy > 0.9
    assert open_model(kept_model(sites[1].state, "job"))[1].model == "mlp"


def test_selection_and_exclusion_decide_who_trains(tmp_path):
    _, sites = federation(tmp_path, ["client-01"], 4)

    def trainers(**params):
        requests, spec = [], TrainSpec(params=params, rounds=6, fraction=0.5)
        result = run_in_memory(sites, spec, mods=noting(sites, requests)).result
        assert (len(result.by_client), result.params) == (4, params)
        return [name for name, request in requests if isinstance(request, Train)]

    assert "client-01" not in trainers(exclude="client-01")
    assert trainers(selection="loss").count("client-01") >= 4
    train = sites[2].learner.train

    def slowly(*arguments):
        trained, arrays = train(*arguments)
        return trained.model_copy(update={"seconds": 999}), arrays

    sites[2].learner.train = slowly
    assert trainers(selection="speed").count("client-02") == 1
    absent = TrainSpec(params={"exclude": "client-99"}, rounds=1)
    assert "client-99" in run_in_memory(sites, absent).result.warnings[0]
    with pytest.raises(InputError, match="fraction below 1"):
        check_spec(TrainSpec(params={"selection": "loss"}))


def test_grouping_after_the_last_round_is_refused():
    with pytest.raises(InputError, match="warmup"):
        check_spec(TrainSpec(strategy="ifca", rounds=2))


def test_names_with_separators_survive_a_parameter():
    groups = [["a,b", 'c"d'], ["e;f"]]
    text = join_names(map(join_names, groups), ";")
    assert [split_names(group) for group in split_names(text, ";")] == groups
