import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from fedskew_common.stats.scaling import ColumnSums, Scaling
from fedskew_common.task.targets.classes import class_scores

quick = settings(derandomize=True, max_examples=40, deadline=None)


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_scores_equal_scikit_learns(pairs):
    truth, predicted = np.array(pairs).T
    ours = class_scores(truth, predicted)
    with warnings.catch_warnings(action="ignore"):
        assert ours.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
        assert ours.f1 == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
        balanced = metrics.balanced_accuracy_score(truth, predicted)
        assert ours.balanced_accuracy == pytest.approx(balanced)
        kappa = metrics.cohen_kappa_score(truth, predicted)
    assert ours.kappa == (None if np.isnan(kappa) else pytest.approx(kappa))


@quick
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-3, 3)), min_size=1, max_size=30))
def test_auroc_equals_scikit_learns_with_ties(pairs):
    truth, margins = np.array(pairs).T
    expected = pytest.approx(metrics.roc_auc_score(truth, margins)) if np.ptp(truth) else None
    assert class_scores(truth, (margins > 0).astype(int), margins=margins).auroc == expected


def test_scaling_skips_missing_values_and_spares_constant_columns():
    sites = [np.array([[1, 0.1, np.nan], [np.nan, 0.1, np.nan]]), np.array([[5, 0.1, np.nan]])]
    scaling = Scaling.pooled([ColumnSums.of(site) for site in sites])
    assert scaling.mean == pytest.approx([3, 0.1, 0])
    assert scaling.std == [2, 1, 1]
