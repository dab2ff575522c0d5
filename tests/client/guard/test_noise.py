import hashlib
import math
from collections import Counter

import numpy as np
import pytest

from fedskew_client.guard.noise import LEDGER_FILE, discrete_laplace
from fedskew_server.jobs.measure.spec import MeasureSpec
from fedskew_server.jobs.train.spec import TrainSpec
from tests.client.guard.asking import audited, run, score
from tests.support import sites_of

SPENT = "its privacy budget is spent"


def noise(epsilon, budget):
    return {"noise": {"epsilon": epsilon, "budget": budget}}


def site_with(folder, state="state", **arrays):
    x = np.random.default_rng(0).normal(size=(4000, 3))
    np.savez(folder / "a.npz", **{"x": x, "y": np.arange(4000) % 2} | arrays)
    return sites_of({"a": folder / "a.npz"}, folder / state)[0]


def fix_secret(site, digit):
    site.state.mkdir(parents=True)
    (site.state / LEDGER_FILE).write_text(f'{{"secret": "{digit * 64}", "answers": {{}}}}')


@pytest.mark.parametrize("scale", [0.5, 3])
def test_the_noise_has_the_distribution_that_the_guarantee_needs(scale):
    draws = 40_000
    keys = (hashlib.sha256(str(number).encode()).digest() for number in range(draws))
    seen = Counter(discrete_laplace(key, scale) for key in keys)
    ratio = math.exp(-1 / scale)
    for value in range(-4, 5):
        expected = draws * (1 - ratio) / (1 + ratio) * ratio ** abs(value)
        assert abs(seen[value] - expected) < 4 * math.sqrt(expected)


def test_replies_are_as_noisy_as_they_say(tmp_path):
    site = site_with(tmp_path)
    fix_secret(site, "0")
    replies = [(score(site, seed), score(site, seed, **noise(0.1, 10))) for seed in range(100)]
    assert {noisy.noise_scale for _, noisy in replies} == {0.01}
    errors = [abs(noisy.accuracy - exact.accuracy) for exact, noisy in replies]
    assert np.mean(errors) == pytest.approx(0.01, rel=0.3)


def test_the_noise_covers_the_patient_with_most_rows(tmp_path):
    site = site_with(tmp_path, groups=np.maximum(np.arange(4000), 6))
    reply = score(site, **noise(2, 2))
    assert reply.noise_scale == pytest.approx(7 / 2 / reply.rows)


def test_the_noise_depends_on_the_sites_secret(tmp_path):
    answers = {}
    for state, digit in (("first", "0"), ("copy", "0"), ("other", "1")):
        fix_secret(site := site_with(tmp_path, state), digit)
        answers[state] = [score(site, seed, **noise(0.1, 1)).accuracy for seed in range(3)]
    assert answers["first"] == answers["copy"] != answers["other"]


def test_each_site_makes_its_own_secret(sites):
    for site in sites:
        score(site, **noise(1, 1))
    assert len({(site.state / LEDGER_FILE).read_text().split(",")[1] for site in sites}) == 3


def test_the_budget_survives_restarts_and_a_repeat_spends_none(tmp_path):
    def restarted(seed, budget=0.3):
        return score(site_with(tmp_path), seed, **noise(0.1, budget))

    answers = [restarted(seed) for seed in (0, 0, 1, 0, 2)]
    assert answers[0] == answers[1] == answers[3]
    assert SPENT not in answers
    assert restarted(3) == SPENT
    assert restarted(1) == answers[2]
    assert restarted(3, budget=0.4) != SPENT


def test_a_changed_shard_or_epsilon_is_a_new_question_on_the_same_budget(tmp_path):
    assert score(site_with(tmp_path), **noise(1, 1)) != SPENT
    assert score(site_with(tmp_path), **noise(0.5, 1)) == SPENT
    assert score(site_with(tmp_path, y=np.arange(4000) // 2 % 2), **noise(1, 1)) == SPENT


def test_a_damaged_ledger_is_not_a_fresh_budget(sites):
    score(sites[0], **noise(1, 5))
    (sites[0].state / LEDGER_FILE).write_text("")
    assert "cannot be read" in score(sites[0], 1, **noise(1, 5))


def test_a_noisy_site_sends_no_other_score(sites):
    measured = run(sites, MeasureSpec(min_steps=20), **noise(1, 10))
    trained = run(sites, TrainSpec(rounds=2, epochs=1), **noise(1, 10))
    assert measured.missing == trained.missing == []
    assert any("client-00 added privacy noise" in warning for warning in measured.warnings)
    sent = {k for entry in audited(sites[0]) for k, v in entry["sent"].items() if v is not None}
    assert {"accuracy", "noise_scale"} <= sent
    assert not sent & {"balanced_accuracy", "f1", "kappa", "auroc", "loss", "concentration"}


def test_noise_raises_the_noise_floor(sites):
    spec = MeasureSpec(min_steps=20)
    assert run(sites, spec, **noise(0.05, 1)).noise_floor > 2 * run(sites, spec).noise_floor


def test_a_spent_budget_is_shown_in_the_result(sites):
    measured = run(sites, MeasureSpec(min_steps=20), **noise(1, 2))
    assert sum("client-00" in row for row in measured.accuracy.values()) == 2
    trained = run(sites, TrainSpec(rounds=1, epochs=1), **noise(1, 2))
    assert measured.missing_reasons == trained.missing_reasons == {"client-00": SPENT}
