"""What a recommendation of one model tries, and that a training follows it."""

from collections import Counter

import numpy as np
import pytest

from fedskew_client.refusal import Refusal
from fedskew_common.models.state import State
from fedskew_common.queries.models import Train
from fedskew_common.task.scores import Scores
from fedskew_server.jobs.recommend.blocks import recommendation_sections
from fedskew_server.jobs.recommend.kind import KIND
from fedskew_server.jobs.recommend.result import RecommendResult
from fedskew_server.jobs.recommend.search import is_short_of_rounds
from fedskew_server.jobs.recommend.spec import RecommendSpec
from fedskew_server.jobs.train.spec import TrainSpec
from tests.helpers import ROLES, sites_from, wards
from tests.server.jobs.test_recommend import noting
from tests.support import resumed_after, run_in_memory, sites_of, write_blobs

RUN = {"rounds": 10, "epochs": 1, "model": "logistic", "batch_size": 2000}
slow = pytest.mark.slow


def hurried(sites):
    """A measurement's origins train a tenth as long."""
    for site in sites:

        def train(request, received, train=site.learner.train):
            local = request.local.model_copy(update={"min_steps": request.local.min_steps // 10})
            return train(request.model_copy(update={"local": local}), received)

        site.learner.train = train
    return sites


def blobs(folder, **size):
    return hurried(sites_of(write_blobs(folder / "shards", **size), folder))


def scripted(folder, curves):
    """Sites whose validation accuracy and loss are `curves[rate](round)`. Other rates diverge."""
    sites = blobs(folder, rows=1400)
    for site in sites:
        script(site.learner, curves)
    return sites


def script(learner, curves):
    train, evaluate, rounds, last = learner.train, learner.evaluate, {}, {}

    def training(request, received):
        if request.holdout:
            if request.local.lr not in curves:
                raise Refusal("its training diverged; lower the learning rate")
            last.update(lr=request.local.lr, round=rounds.setdefault(request.seed, len(rounds) + 1))
        return train(request, received)

    def scoring(request, received):
        if request.part != "validation":
            return evaluate(request, received)
        accuracy, loss = curves[last["lr"]](last["round"])
        return Scores(rows=200, accuracy=accuracy, loss=loss)

    learner.train, learner.evaluate = training, scoring


def recommended(sites, **settings):
    return run_in_memory(sites, RecommendSpec(**RUN | {"budget": 13} | settings)).result


def steady(number):
    return 0.5 + 0.02 * number, 2 / number


@pytest.mark.parametrize(
    ("losses", "short"),
    [
        ([1.67, 1.15, 0.94, 0.85], True),
        ([0.53, 0.45, 0.42, 0.41], False),
        ([2.30, 2.30, 2.29, 2.28, 2.25], True),
        ([2.03, 2.02, 2.04, 2.01], False),
        ([1.0], False),
        ([], False),
        ([0.1, 0.0], False),
    ],
)
def test_a_run_is_short_of_rounds_while_its_loss_falls_fast_or_ever_faster(losses, short):
    assert is_short_of_rounds(losses) == short


def test_a_flat_loss_is_short_of_rounds_only_where_it_is_that_of_a_guess():
    flat = [2.302, 2.3012, 2.301, 2.3011, 2.3017]
    assert is_short_of_rounds(flat, classes=10)
    assert not is_short_of_rounds(flat, classes=100)


@slow
def test_a_slow_starter_runs_to_the_end_and_leads_to_a_higher_rate(tmp_path):
    def late(number):
        return (0.3 if number < 7 else 0.8), 1

    def later(number):
        return (0.1 if number < 8 else 0.9), 1

    result = recommended(scripted(tmp_path, {0.01: steady, 0.03: late, 0.1: later}))
    assert [c.label for c in result.candidates[1:3]] == ["fedavgm at 0.03", "fedavgm at 0.1"]
    assert (result.strategy, result.lr) == ("fedavgm", 0.1)
    assert result.cost <= 13
    assert "0.1 replaces the default 0.01" in result.reason


@slow
def test_a_run_past_its_best_leads_to_a_lower_rate_and_the_loss_breaks_a_tie(tmp_path):
    curves = {0.01: lambda number: (0.8, 0.5 + number / 100), 0.003: lambda number: (0.799, 0.5)}
    result = recommended(scripted(tmp_path, curves))
    assert (result.candidates[1].label, result.lr) == ("fedavg at 0.003", 0.003)
    assert "That is a tie, and fedavg at 0.003 has the lower loss." in result.reason


@slow
def test_where_higher_rates_diverge_fedavg_is_finished_and_kept(tmp_path):
    result = recommended(scripted(tmp_path, {0.01: steady}))
    assert result.settled() == {"strategy": "fedavg", "params": {}, "lr": 0.01}
    assert len(result.candidates[0].scores) == 10
    assert "diverged" in result.candidates[1].error
    assert result.missing == []


@slow
@pytest.mark.parametrize("given", [{"lr": 0.02}, {"keep_lr": True}])
def test_a_rate_that_was_given_is_kept(given, tmp_path):
    sites, requests, rate = blobs(tmp_path), [], given.get("lr", 0.01)
    spec = TrainSpec(strategy="auto", budget=20, **RUN, **given)
    found = run_in_memory(sites, spec, mods=noting(sites, requests)).result.recommendation
    assert {r.local.lr for _, r in requests if isinstance(r, Train)} == {rate} == {found.lr}
    assert max(Counter(c.label for c in found.candidates).values()) == 1
    assert f"stays at {rate}" in found.reason


@slow
def test_a_training_its_folds_the_flags_and_the_form_take_the_tuned_rate(tmp_path):
    sites, requests = scripted(tmp_path, {0.01: steady, 0.03: lambda number: (0.95, 0.1)}), []
    spec = TrainSpec(strategy="auto", validate="sites", budget=13, **RUN)
    auto = run_in_memory(sites, spec, mods=noting(sites, requests)).result
    found = auto.recommendation
    in_earnest = [r for _, r in requests if isinstance(r, Train) and r.setup.job == "train"]
    rates = Counter(r.local.lr for r in in_earnest if not r.holdout)
    assert rates == {0.03: 10 * (3 + 3 * 2)}
    again = run_in_memory(sites, TrainSpec(**RUN, **found.settled())).result
    assert again.model_sha256 == auto.model_sha256
    assert "--lr 0.03" in str(recommendation_sections(found)[0].blocks)
    assert KIND.next_job(found)[1]["lr"] == 0.03


@slow
@pytest.mark.parametrize(("target", "secure"), [("number", True), ("survival", False)])
def test_higher_rates_are_raced_for_any_target(target, secure, tmp_path):
    sites = hurried(sites_from(wards(target), tmp_path, **ROLES[target]))
    run = RUN | {"model": "linear", "secure": secure, "rounds": 6}
    plain = run_in_memory(sites, TrainSpec(**run)).result
    auto = run_in_memory(sites, TrainSpec(strategy="auto", budget=25, **run)).result
    raced = auto.recommendation.candidates
    assert 0.03 in {c.lr for c in raced if len(c.scores) == 6}
    if target == "number":  # A C-index goes by ranks, which longer steps hardly change.
        assert auto.recommendation.lr > 0.01
        assert auto.mae < plain.mae


@slow
def test_several_sites_with_labels_that_are_mostly_wrong_are_left_out(tmp_path):
    paths, rng = write_blobs(tmp_path / "shards", clients=8, rows=400), np.random.default_rng(0)
    bad = list(paths)[:3]
    for name in bad:
        shard = dict(np.load(paths[name]))
        np.savez(paths[name], x=shard["x"], y=rng.permutation(shard["y"]))
    sites = hurried(sites_of(paths, tmp_path))
    result = recommended(sites, batch_size=64, budget=6)
    assert result.measurement.outliers == []
    left_out = {c.params.get("exclude") for c in result.candidates}
    assert left_out == {None, ",".join(bad)}
    assert "fedmedian" in [c.strategy for c in result.candidates]


@slow
@pytest.mark.parametrize("events", [7, 10, 11, 16, 24, 33])
def test_a_resumed_search_gives_the_same_result(events, tmp_path):
    sites, spec = blobs(tmp_path), RecommendSpec(**RUN, budget=14)
    undisturbed = run_in_memory(sites, spec).result
    assert len(undisturbed.candidates) > 3
    assert resumed_after(events, sites, spec, tmp_path / "checkpoint") == undisturbed


@slow
def test_the_first_releases_race_begins_again_and_its_result_has_the_jobs_rate(
    tmp_path, monkeypatch
):
    sites, spec, load = blobs(tmp_path), RecommendSpec(**RUN, budget=12, lr=0.02), State.load

    def without_lanes(path):
        state = load(path)
        return State(state.arrays, forgetting(state.data, "lanes"))

    undisturbed = run_in_memory(sites, spec).result
    monkeypatch.setattr(State, "load", without_lanes)
    assert resumed_after(12, sites, spec, tmp_path / "checkpoint") == undisturbed
    stored = undisturbed.model_dump(mode="json")
    for rated in (stored, *stored["candidates"]):
        del rated["lr"]
    assert RecommendResult.model_validate(stored) == undisturbed


def forgetting(data, key):
    if not isinstance(data, dict):
        return data
    return {k: forgetting(value, key) for k, value in data.items() if k != key}
