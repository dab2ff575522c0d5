"""A race's leads and their noise, with sites whose validation scores are scripted."""

import math

import numpy as np
import pytest

from fedskew_client.data import find_shards
from fedskew_client.refusal import Refusal
from fedskew_common.task.scores import Scores
from fedskew_server.jobs.recommend.spec import RecommendSpec
from tests.support import resumed_after, run_in_memory, sites_of

pytestmark = pytest.mark.slow

RUN = {"rounds": 6, "epochs": 1, "budget": 100, "model": "logistic", "batch_size": 1000}
ROWS = 500


def scripted(folder, score):
    """Four sites with 1% of class 1. `score(site, is_fedavg)` gives a score, or None to miss."""
    rng = np.random.default_rng(0)
    for number in range(4):
        y = (np.arange(3400) % 100 == 0).astype(int)
        np.savez(folder / f"site-{number}.npz", x=rng.normal(size=(3400, 1)).astype("f4"), y=y)
    sites = sites_of(find_shards(folder), folder / ".state")
    for number, site in enumerate(sites):
        script(site.learner, lambda is_fedavg, number=number: score(number, is_fedavg))
    return sites


def script(learner, score):
    train, evaluate, seeds = learner.train, learner.evaluate, []

    def training(request, received):
        seeds.append(request.seed)
        short = request.local.model_copy(
            update={"min_steps": 0}
        )  # The measurement is beside the point.
        return train(request.model_copy(update={"local": short}), received)

    def scoring(request, received):
        if request.part != "validation":
            return evaluate(request, received)
        # All candidates have the same seed in a round, and FedAvg goes first.
        if (value := score(seeds.count(seeds[-1]) == 1)) is None:
            raise Refusal("it is busy")
        return Scores(rows=ROWS, **{"accuracy": value} if isinstance(value, float) else value)

    learner.train, learner.evaluate = training, scoring


def race(sites, **settings):
    result = run_in_memory(sites, RecommendSpec(**RUN | settings)).result
    return result, max(result.candidates[1:], key=lambda rival: len(rival.scores))


def test_a_lead_is_the_gap_and_its_noise_that_of_the_rows(tmp_path):
    result, best = race(scripted(tmp_path, lambda site, is_fedavg: 0.8 if is_fedavg else 0.9))
    assert best.lead == pytest.approx(0.1)
    assert best.noise == pytest.approx(math.sqrt(0.9 * 0.1 / (4 * ROWS)), rel=0.01)
    assert (result.strategy, result.warnings) == (best.strategy, [])


def hard_site_misses_the_rivals(site, is_fedavg):
    return 0.9 if site else 0.1 if is_fedavg else None


def hard_site_misses_fedavg(site, is_fedavg):
    return hard_site_misses_the_rivals(site, not is_fedavg)


@pytest.mark.parametrize(("score", "sites"), [("accuracy", 3), ("worst_accuracy", 1)])
@pytest.mark.parametrize("misses", [hard_site_misses_the_rivals, hard_site_misses_fedavg])
def test_candidates_are_compared_on_the_same_sites(misses, score, sites, tmp_path):
    result, best = race(scripted(tmp_path, misses), score=score)
    assert (result.strategy, best.lead) == ("fedavg", 0)
    assert best.noise == pytest.approx(math.sqrt(0.9 * 0.1 / (sites * ROWS)), rel=0.01)
    assert {round(value, 9) for c in result.candidates for value in c.scores} == {0.9}
    assert "only some of the candidates: 'site-0'" in result.warnings[-1]


def test_with_no_site_in_common_the_race_cannot_tell(tmp_path):
    def score(site, is_fedavg):
        return None if (site < 2) == is_fedavg else 0.5 if is_fedavg else 0.9

    result, best = race(scripted(tmp_path, score))
    assert (result.strategy, best.lead, best.noise) == ("fedavg", None, None)
    assert "cannot tell" in result.reason


def test_a_resumed_race_takes_no_lead_from_uneven_rounds(tmp_path):
    sites = scripted(tmp_path, hard_site_misses_the_rivals)
    result = resumed_after(26, sites, RecommendSpec(**RUN), tmp_path / "checkpoint")
    assert result.strategy == "fedavg"
    assert {rival.lead for rival in result.candidates[1:]} == {0}


def test_the_noise_of_balanced_accuracy_is_that_of_the_rare_class(tmp_path):
    def score(site, is_fedavg):
        return {"accuracy": 0.99, "balanced_accuracy": 0.72 if is_fedavg else 0.75}

    result, best = race(scripted(tmp_path, score), score="balanced_accuracy")
    # 20 rows of the rare class in all, half of them found, are half of the score.
    assert best.noise == pytest.approx(math.sqrt(0.5 * 0.5 / 20) / 2, rel=0.02)
    assert (best.lead, result.strategy) == (pytest.approx(0.03), "fedavg")
