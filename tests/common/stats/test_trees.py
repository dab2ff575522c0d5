"""The mathematics of boosted trees, against direct counts."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedskew_common.models.forest import Forest
from fedskew_common.stats.trees.cuts import PASSES, CutSearch, count_parts, ranks
from fedskew_common.stats.trees.growing import Limits, best_splits
from fedskew_common.stats.trees.histograms import UNIT, Bins, in_units
from fedskew_common.stats.trees.losses import CrossEntropy, SquaredError
from fedskew_common.task.schema import Column, Task

COLUMNS = [Column(name="ward", type="category", categories=list("abc")), Column(name="age")]
TASK = Task(kind="table", columns=COLUMNS, target="number")


def cuts_of(sites, bins=16, least=5):
    search, ranked = CutSearch(bins, least), [ranks(np.float32(site)) for site in sites]
    for step in range(PASSES):
        search.add(step, sum(count_parts(site, search.crowded, step) for site in ranked))
    assert not len(search.crowded)
    return search.cuts()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.floats(width=32, allow_infinity=False), max_size=200), st.integers(2, 20))
def test_any_numbers_get_few_enough_bins_with_enough_rows_each(numbers, bins):
    numbers = np.float32(numbers)
    cuts, known = cuts_of([numbers[::2], numbers[1::2]], bins, 3), numbers[~np.isnan(numbers)]
    assert np.array_equal(cuts, cuts_of([numbers], bins, 3))
    assert len(cuts) < bins
    rows = np.bincount(np.searchsorted(cuts, known, "right"), minlength=len(cuts) + 1)
    assert not len(cuts) or rows.min() >= 3


def test_bins_are_about_equal_even_where_a_site_has_wrong_units():
    rng = np.random.default_rng(0)
    sites = [rng.normal(5, 1, 1500), rng.normal(5, 1, 500) * 1e6, rng.normal(-3, 1, 2000)]
    rows = np.bincount(np.searchsorted(cuts_of(sites, 20), np.concatenate(sites), "right"))
    assert len(rows) >= 17
    assert 100 <= rows[:-1].min() <= rows.max() <= 400


def test_a_rare_value_beside_a_common_one_has_its_own_bin():
    cuts = cuts_of([[0] * 8 + [1] * 5000 + [2] * 6])
    assert np.searchsorted(cuts, [0, 1, 2], "right").tolist() == [0, 1, 2]


def test_the_cuts_do_not_depend_on_the_extremes():
    numbers = np.random.default_rng(0).normal(100, 10, 2000)
    moved = np.sort(numbers)
    moved[0], moved[-1] = -1e9, 1e9
    assert np.array_equal(cuts_of([numbers]), cuts_of([moved]))


@pytest.mark.parametrize("seed", range(10))
def test_the_best_split_is_the_best_of_all_that_can_be_tried(seed):
    rng, limits = np.random.default_rng(seed), Limits(min_leaf=8, min_weight=2, l2=3)
    values = np.float32([rng.integers(5, size=60), rng.integers(3, size=60)]).T
    values[rng.random(values.shape) < 0.2] = np.nan
    gradient, curvature = in_units(rng.normal(size=60)), in_units(rng.random(60))
    bins = Bins.of([np.float32([0.5, 1.5, 2.5, 3.5])], TASK)
    histograms = np.zeros((1, bins.count, 3), np.int64)
    bins.add(histograms, np.zeros(60, int), bins.codes(values), gradient, curvature)

    def score(rows):
        return (gradient[rows].sum() / UNIT) ** 2 / (curvature[rows].sum() / UNIT + 3)

    age, ward = values.T
    tests = [(age < cut, age) for cut in range(1, 6)] + [(ward == c, ward) for c in range(3)]
    gains = []
    for (known, cells), missing_left in itertools.product(tests, (False, True)):
        sides = (left := known | (np.isnan(cells) & missing_left)), ~left
        if all(side.sum() >= 8 and curvature[side].sum() >= 2 * UNIT for side in sides):
            gains.append(sum(map(score, sides)) - score(slice(None)))
    assert best_splits(histograms, bins, limits).gain[0] == pytest.approx(max(gains))


@pytest.mark.parametrize("loss", [SquaredError(None), CrossEntropy(2), CrossEntropy(4)])
def test_a_loss_has_its_gradient_and_is_flat_at_its_best_constant(loss):
    rng, width = np.random.default_rng(0), getattr(loss, "classes", 1)
    y, outputs = rng.integers(max(width, 2), size=50), rng.normal(size=(50, width))
    for output in range(width):
        nudge = 1e-6 * (np.arange(width) == output)
        slope = (loss.of_rows(y, outputs + nudge) - loss.of_rows(y, outputs - nudge)) / 2e-6
        assert loss.derivatives(y, outputs)[0][:, output] == pytest.approx(slope, abs=1e-6)
    base = loss.best_constant(loss.derivatives(y, 0 * outputs)[0].mean(axis=0)[loss.grown])
    assert loss.derivatives(y, 0 * outputs + base)[0].sum(axis=0) == pytest.approx(0, abs=1e-9)


def test_a_sum_that_would_not_be_exact_is_an_error():
    with pytest.raises(OverflowError):
        in_units(np.array([2e8, -2e8]))


def two_splits():
    """Ward b gives 1. Elsewhere an age under 50, or none, gives 2, and any other 3."""
    return Forest.empty(TASK, np.array([10])).extended(
        root=[0],
        output=[0],
        column=[1, -1, 0, -1, -1],
        threshold=[1, 0, 50, 0, 0],
        missing_left=[0, 0, 1, 0, 0],
        left=[1, 0, 3, 0, 0],
        value=[0, 1, 0, 2, 3],
    )


def test_rows_go_down_a_tree_by_number_category_and_gap():
    rows = np.float32([[70, 1], [49, 0], [50, 2], [np.nan, 0], [70, np.nan]])
    forest = Forest.read(two_splits().arrays(), TASK)
    assert forest.outputs(rows)[:, 0].tolist() == [11, 12, 13, 12, 13]


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("left", np.int32([1, 0, 0, 0, 0])),  # A loop.
        ("left", np.int32([1, 0, 4, 0, 0])),
        ("column", np.int32([2, -1, 0, -1, -1])),
        ("value", np.float32([0, np.nan, 0, 2, 3])),
        ("value", np.float32([0, 1])),
        ("output", np.int32([1])),
        ("root", np.float32([0])),
        ("version", np.int32([2])),
    ],
)
def test_arrays_that_are_no_trees_are_refused(name, array):
    with pytest.raises(ValueError, match="trees"):
        Forest.read(two_splits().arrays() | {name: array}, TASK)
