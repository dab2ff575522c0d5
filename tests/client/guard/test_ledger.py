import json
import subprocess
import sys

import numpy as np
import pytest
from opacus.accountants import RDPAccountant
from scipy import stats

from fedskew_client.guard.accountant import Cost, epsilon_of, whole_job
from fedskew_client.guard.draws import Draws
from fedskew_client.guard.ledger import LAST_REPLY_FILE, LEDGER_FILE, Cap, Ledger, read_record
from fedskew_client.refusal import Refusal
from fedskew_common.models.privacy import Privacy

COST = Cost(noise=2, rate=0.05, steps=100)


def by_opacus(costs, delta=1e-5):
    accountant = RDPAccountant()
    for cost in costs:
        for _ in range(cost.steps):
            accountant.step(noise_multiplier=cost.noise, sample_rate=cost.rate)
    return accountant.get_epsilon(delta)


def release(state, question, value=0.0, *, job="a", epsilon=10, cap=None, plan=(COST,), cost=COST):
    ledger = Ledger(state, Privacy(job=job, epsilon=epsilon), cap and Cap(epsilon=cap))
    reply = ledger.release(question, cost, plan, lambda d: {"x": {"x": value + d.normal((1,))}})
    return reply["x"]["x"].item()


def test_the_draws_are_normal_and_follow_from_the_whole_key():
    values = Draws(bytes(32)).normal((20_000,))
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert abs(np.corrcoef(values, Draws(bytes(31) + b"\1").normal((20_000,)))[0, 1]) < 0.03


def test_the_total_over_jobs_is_opacus_s(tmp_path):
    costs = [COST, COST, Cost(noise=9), Cost(noise=1.1, rate=0.01, steps=50)]
    for number, cost in enumerate(costs):
        release(tmp_path, f"q{number}", job=f"job-{number % 2}", cost=cost)
    stored = json.loads((tmp_path / LEDGER_FILE).read_text())
    assert (stored["version"], stored["epsilon"]) == (1, pytest.approx(by_opacus(costs)))


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-10), (3, 1e-5), (100, 1e-2)])
def test_a_job_s_plan_spends_its_epsilon_and_no_more(epsilon, delta):
    plan = whole_job(Privacy(job="a", epsilon=epsilon, delta=delta, reserved=0.16), 0.02, 500)
    assert 0.99 * epsilon < epsilon_of(plan, delta) <= epsilon


def test_a_repeat_is_free_in_any_job_and_the_noise_is_the_site_s_own(tmp_path):
    first, second = release(tmp_path, "q1"), release(tmp_path, "q2")
    assert release(tmp_path, "q1", job="b") == first != second
    assert read_record(tmp_path).epsilon == pytest.approx(by_opacus([COST] * 2))
    assert len(read_record(tmp_path).of_job("b")) == 1
    assert release(tmp_path / "another site", "q1") != first


def test_two_results_never_leave_under_one_noise(tmp_path):
    first = release(tmp_path, "q")
    assert release(tmp_path, "q", value=1e-6) == first
    (tmp_path / LAST_REPLY_FILE).write_text("damaged")
    other = release(tmp_path, "q", value=1e-6)
    assert abs(other - first) > 2e-6
    assert release(tmp_path, "q", value=1e-6) == other
    assert read_record(tmp_path).epsilon == pytest.approx(by_opacus([COST] * 2))


def test_neither_a_job_s_epsilon_nor_the_cap_is_ever_passed(tmp_path):
    two = by_opacus([COST] * 2) + 0.01
    sent = release(tmp_path, "q1", cap=two)
    with pytest.raises(Refusal, match="over its policy's cap"):
        release(tmp_path, "q2", job="b", cap=two, plan=[COST] * 2)  # It could begin, but not end.
    release(tmp_path, "q2", cap=two)
    with pytest.raises(Refusal, match="over its policy's cap"):
        release(tmp_path, "q3", cap=two)
    with pytest.raises(Refusal, match="all of this job's epsilon"):
        release(tmp_path, "q3", epsilon=two)
    assert release(tmp_path, "q1", job="c", cap=two) == sent
    assert len(read_record(tmp_path).entries) == 2


@pytest.mark.parametrize("text", ["{", '{"version": 2}'])
def test_a_ledger_that_cannot_be_read_is_refused_and_left_alone(tmp_path, text):
    (tmp_path / LEDGER_FILE).write_text(text)
    with pytest.raises(Refusal, match="cannot be read"):
        release(tmp_path, "q")
    assert (tmp_path / LEDGER_FILE).read_text() == text


def test_nothing_leaves_that_cannot_be_written_down(tmp_path):
    (tmp_path / LEDGER_FILE).with_suffix(".lock").mkdir()
    with pytest.raises(Refusal, match="cannot write its ledger"):
        release(tmp_path, "q")


KILLED = """
import os, sys
from pathlib import Path
from tests.client.guard.test_ledger import COST, Ledger, Privacy, release
state = Path(sys.argv[1])
print(release(state, "sent"), flush=True)
ledger = Ledger(state, Privacy(job="a", epsilon=10), None)
ledger.release("cut off", COST, [COST], lambda draws: os.kill(os.getpid(), 9))
"""


@pytest.mark.slow
def test_a_site_that_is_killed_in_its_work_has_paid_and_pays_only_once(tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path], capture_output=True)
    assert killed.returncode == -9, killed.stderr
    assert read_record(tmp_path).epsilon == pytest.approx(by_opacus([COST] * 2))
    release(tmp_path, "cut off")
    assert release(tmp_path, "sent") == float(killed.stdout)
    assert read_record(tmp_path).epsilon == pytest.approx(by_opacus([COST] * 2))
