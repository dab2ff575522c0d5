"""False alarms, the noise floor and the interval, over many simulated federations."""

import numpy as np
import pytest

from fedskew_common.stats.skew.accuracies.comparison import Accuracies
from fedskew_common.stats.skew.signals import LEVEL
from tests.common.stats.simulated import diagnose, federation, transfer

pytestmark = pytest.mark.slow

UNEQUAL = [3, 5, 8, 15, 30, 60, 100, 300, 1000, 2000]
EVEN = np.full(10, 0.1)
LONG_TAIL = 0.5 ** np.arange(10) / (2 - 0.5**9)

IDENTICAL = {
    "equal sizes": {"test_rows": [100] * 10, "shares": EVEN},
    "two clients": {"test_rows": [500, 10], "shares": [0.6, 0.4]},
    "one origin": {"test_rows": [1000] * 10, "shares": [0.7, 0.3], "origins": 1},
    "rare class": {"test_rows": UNEQUAL, "shares": [0.95, 0.05], "recall": [0.999, 0.5]},
    "long tail": {"test_rows": UNEQUAL, "shares": LONG_TAIL, "recall": np.linspace(1, 0, 10)},
    "repeated visits": {"test_rows": [200] * 10, "shares": [0.7, 0.3], "visits": 5},
    "privacy noise": {"test_rows": [500] * 10, "shares": EVEN, "noise_scale": [0.1, 0] * 5},
}


def alarm_rate(repeats, **settings):
    matrices = [Accuracies.of(federation(seed, **settings)) for seed in range(repeats)]
    return np.mean([m.signals(m.everyone).p_value <= LEVEL for m in matrices])


@pytest.mark.parametrize("case", IDENTICAL)
def test_identical_clients_seldom_raise_an_alarm(case):
    assert alarm_rate(100, **IDENTICAL[case]) <= 0.03


def test_counting_visits_as_independent_rows_would_raise_alarms():
    assert alarm_rate(20, **IDENTICAL["repeated visits"], count_groups=False) > 0.5


def test_tiny_clients_do_not_hide_skew_among_large_ones():
    recall = np.array([0.85] * 9 + [0.75])[:, None]
    evidence = federation(0, UNEQUAL, EVEN, recall)
    found = diagnose(evidence, 0)
    assert found.skewed
    assert found.dataskew < found.noise_floor
    assert "further apart than chance allows. Dataskew does not show it" in found.summary[0]


def test_skew_shows_through_privacy_noise():
    recall = transfer([0] * 5 + [1] * 5)
    assert alarm_rate(10, test_rows=[500] * 10, shares=EVEN, recall=recall, noise_scale=0.05) == 1


@pytest.mark.parametrize("case", ["equal sizes", "one origin", "repeated visits", "privacy noise"])
def test_noise_floor_is_seldom_passed_and_not_far_above(case):
    found = [diagnose(federation(seed, **IDENTICAL[case]), seed) for seed in range(40)]
    ratios = np.array([one.dataskew / one.noise_floor for one in found])
    assert np.mean(ratios > 1) <= 0.125
    assert np.median(ratios) > 0.5


@pytest.mark.parametrize("recall", [0.85, transfer([0] * 5 + [1] * 5)], ids=["alike", "groups"])
def test_interval_holds_most_repeats(recall):
    found = [diagnose(federation(seed, [100] * 10, EVEN, recall), seed) for seed in range(30)]
    held = [
        a.interval[0] <= b.dataskew <= a.interval[1] for a in found for b in found if a is not b
    ]
    assert np.mean(held) >= 0.85
    assert np.median([one.interval[1] - one.interval[0] for one in found]) < 0.4
