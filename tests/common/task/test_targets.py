"""The scores of numbers and survival times, against scikit-learn and scikit-survival."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sksurv.exceptions import NoComparablePairException
from sksurv.metrics import concordance_index_censored

from fedskew_common.base.errors import InputError
from fedskew_common.stats.scaling import Scaling
from fedskew_common.task.schema import Task

quick = settings(derandomize=True, max_examples=150, deadline=None)
EXACT = {"rel": 1e-9, "abs": 1e-9}

NUMBER = Task(kind="tensor", shape=(1,), target="number").labels
SURVIVAL = Task(kind="tensor", shape=(1,), target="survival").labels
AMOUNTS = st.integers(-(10**6), 10**6).map(lambda value: value / 1000)
# Few values, so that times and risks are often tied.
PATIENTS = st.tuples(st.booleans(), st.integers(0, 6), st.integers(-3, 3) | AMOUNTS)


@quick
@given(
    st.lists(st.lists(st.tuples(AMOUNTS, AMOUNTS), min_size=1, max_size=12), min_size=1, max_size=4)
)
def test_a_numbers_scores_are_scikit_learns_at_each_site_and_on_the_pooled_rows(sites):
    scaling = Scaling(mean=[3], std=[2])

    def check(ours, rows):
        y, outputs = np.array(rows).T
        said = 2 * outputs + 3
        assert ours["mae"] == pytest.approx(metrics.mean_absolute_error(y, said), **EXACT)
        assert ours["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, said), **EXACT)
        assert ours["r2"] == (
            pytest.approx(metrics.r2_score(y, said), **EXACT) if np.ptp(y) else None
        )

    scores = [NUMBER.score(a[:, 0], a[:, 1:], None, scaling) for a in map(np.array, sites)]
    for site, rows in zip(scores, sites, strict=True):
        check(site.model_dump(), rows)
    check(NUMBER.pooled(scores), [row for rows in sites for row in rows])


@quick
@given(st.lists(PATIENTS, min_size=2, max_size=70))
@pytest.mark.filterwarnings("ignore:invalid value")
def test_the_c_index_is_scikit_survivals_with_ties(patients):
    event, time, risk = np.array(patients, float).T
    assume(event.any())
    ours = SURVIVAL.score(np.column_stack([event, time]), risk[:, None], None, None).c_index
    try:
        theirs = concordance_index_censored(event == 1, time, risk)[0]
    except NoComparablePairException:
        theirs = np.nan
    assert ours == (None if np.isnan(theirs) else pytest.approx(theirs, **EXACT))


def test_a_site_without_events_has_no_c_index():
    y = np.column_stack([np.zeros(9), np.arange(9)])
    assert SURVIVAL.score(y, y[:, 1:], None, None).model_dump()["c_index"] is None


@pytest.mark.parametrize("visits", [1, 4])
@pytest.mark.parametrize(
    ("target", "score"), [(NUMBER, "mae"), (NUMBER, "rmse"), (NUMBER, "r2"), (SURVIVAL, "c_index")]
)
def test_a_standard_error_is_how_much_its_score_varies_between_samples(target, score, visits):
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        x, groups = rng.normal(size=150), np.arange(150).repeat(visits)
        time, end = rng.exponential(np.exp(-x)), rng.exponential(2, 150)
        y = x + rng.normal(size=150)
        y = y if target is NUMBER else np.column_stack([time < end, np.minimum(time, end)])
        scores = target.score(y[groups], x[groups, None], groups, None)
        found.append((getattr(scores, score), scores.errors[score]))
    values, errors = np.transpose(found)
    assert errors.mean() == pytest.approx(values.std(), rel=0.15)


def test_one_event_ranked_right_is_not_certain():
    y = np.array([[1, 0], *([0, 5] for _ in range(30))])
    scores = SURVIVAL.score(y, y[:, :1], None, None)
    assert scores.c_index == 1
    assert scores.errors["c_index"] > 0.15


@quick
@given(st.lists(st.integers(0, 12), min_size=1, max_size=6), st.integers(1, 8))
def test_no_small_count_is_sent_or_follows_from_the_total(counts, min_cell):
    assume(sum(counts) >= min_cell)
    target = Task(kind="tensor", shape=(1,), classes=list(range(len(counts)))).labels
    sums = target.without_small(target.sums(np.arange(len(counts)).repeat(counts)), min_cell)
    assert all(sent in (0, true) for sent, true in zip(sums.total, counts, strict=True))
    assert not any(0 < n < min_cell for n in [*sums.total, sum(counts) - sum(sums.total)])
    if not any(0 < count < min_cell for count in counts):
        assert sums.total == counts


@pytest.mark.parametrize(("events", "sent"), [(0, 40), (4, 0), (5, 40), (37, 0)])
def test_a_few_events_or_survivors_are_withheld(events, sent):
    y = np.column_stack([np.arange(40) < events, np.ones(40)])
    assert SURVIVAL.without_small(SURVIVAL.sums(y), 5).count == [sent, 40]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"target": "numbr"}, "unknown .valid: class, number, survival"),
        ({}, "classes: name at least one"),
        ({"target": "number", "classes": ["a"]}, "has no classes"),
        ({"target": "survival", "label": "died"}, "--time"),
        ({"classes": [0, 1], "time": "days"}, "survival"),
        ({"target": "survival", "label": "days", "time": "Days"}, "appears twice"),
    ],
)
def test_a_task_must_suit_its_target(keys, cause):
    with pytest.raises(InputError, match=cause):
        Task.parse({"kind": "tensor", "shape": [1]} | keys, "task")
