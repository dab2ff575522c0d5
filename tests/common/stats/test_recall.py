"""The bound on balanced accuracy's standard error, against the exact one."""

import math

import numpy as np
import pytest

from fedskew_common.stats.recall import balanced_accuracy_error
from fedskew_common.stats.skew.metrics import concentration
from fedskew_common.task.targets.classes import Classes, class_scores


def exact_and_bound(counts, recalls, known=True):
    counts, recalls = np.array(counts), np.array(recalls)
    held = counts > 0
    exact = math.sqrt(np.sum((recalls * (1 - recalls))[held] / counts[held])) / held.sum()
    said = concentration(counts) if known else None
    return exact, balanced_accuracy_error(recalls[held].mean(), counts.sum(), len(counts), said)


@pytest.mark.parametrize(
    ("counts", "recalls"),
    [
        ([1980, 20], [0.999, 0.5]),
        ([500, 500], [0.9, 0.9]),
        ([200] * 5, [0.8] * 5),
        ([300, 0], [0.7, 0]),
    ],
)
def test_it_is_close_for_two_classes_and_for_even_ones(counts, recalls):
    exact, bound = exact_and_bound(counts, recalls)
    assert bound == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("known", [True, False])
def test_it_is_never_below_the_exact_error(known):
    rng = np.random.default_rng(0)
    for _ in range(2000):
        classes = rng.integers(2, 12)
        shares = rng.dirichlet(np.full(classes, 10 ** rng.uniform(-1, 2)))
        counts = rng.multinomial(rng.integers(5, 3000), shares)
        exact, bound = exact_and_bound(counts, rng.uniform(rng.random(), 1, classes), known)
        assert bound >= exact * (1 - 1e-9)


def test_no_other_score_borrows_accuracys_error_or_claims_to_have_none():
    truth = np.arange(100) % 2
    scores = class_scores(truth, (np.arange(100) % 3 > 0).astype(int), np.arange(100.0))
    variances = {score.name: score.variance([scores]) for score in Classes.scores}
    assert variances.pop("accuracy") == pytest.approx(0.25 / 100, rel=0.01)
    assert variances == dict.fromkeys(["balanced_accuracy", "f1", "kappa", "auroc"], math.inf)
