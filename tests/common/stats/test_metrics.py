import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedskew_common.base.errors import InputError
from fedskew_common.stats.errors import effective_groups
from fedskew_common.stats.skew.metrics import concentration, dataskew, niro, paper_advice

seeded = settings(derandomize=True, deadline=None, max_examples=100)
accuracy_lists = st.lists(st.floats(0, 1, allow_subnormal=False), min_size=1, max_size=30)
count_tables = arrays(
    np.int64, st.tuples(st.integers(2, 8), st.integers(2, 8)), elements=st.integers(0, 10_000)
).filter(lambda counts: counts.sum(axis=1).min() > 1)


@pytest.mark.parametrize(
    ("accuracies", "expected"),
    [
        ([0.5, 0.6, 0.7], 1 / 3),
        ([0.0, 0.1, 0.2], 2),
        ([50, 60, 70], 1 / 3),
        ([1] + [0] * 9, 10),
        ([0, 0, 0], 0),
        ([0.8], 0),
        ({"a": 0.5, "b": 0.7}.values(), 1 / 3),
        (pd.Series([0.5, 0.7]), 1 / 3),
    ],
)
def test_dataskew_by_hand(accuracies, expected):
    assert dataskew(accuracies) == pytest.approx(expected)


@seeded
@given(accuracy_lists)
def test_dataskew_is_bounded_and_ignores_order_and_unit(accuracies):
    value = dataskew(accuracies)
    assert 0 <= value <= len(accuracies) + 1e-9
    assert dataskew([100 * a for a in reversed(accuracies)]) == pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize(
    "bad", [[], [0.5, np.nan], [0.5, None], [np.inf], [-0.1, 1], [[0.5]], "01", 0.5, {0: 0.5}]
)
def test_dataskew_refuses(bad):
    with pytest.raises(InputError, match="accuracies must"):
        dataskew(bad)


ONE_CLASS_EACH = np.eye(10, dtype=int)


@pytest.mark.parametrize(
    ("counts", "label", "expected"),
    [
        (np.full((10, 10), 100), 0, 0),
        (1000 * ONE_CLASS_EACH, 1, 1),
        (500 * (ONE_CLASS_EACH + np.roll(ONE_CLASS_EACH, 1, axis=1)), 0.444, 0.444),
        ([[900, 100]] * 10, 0.64, 0.64),
        (np.diag([21_000] + [1000] * 9), 1, 0.829),
    ],
)
def test_niro_by_hand(counts, label, expected):
    assert concentration(counts[0]) == pytest.approx(label, abs=5e-4)
    assert niro(counts) == pytest.approx(expected, abs=5e-4)


@seeded
@given(count_tables)
def test_niro_from_two_numbers_a_client_equals_its_definition(counts):
    (clients, classes), sizes, total = counts.shape, counts.sum(axis=1), counts.sum()
    label = sum(
        size / total * row.var() / np.var([size] + [0] * (classes - 1))
        for size, row in zip(sizes, counts, strict=True)
    )
    quantity = sizes.var() / np.var([total - clients + 1] + [1] * (clients - 1))
    expected = (label**2 + quantity**2) / (label + quantity) if label + quantity else 0
    assert niro(counts) == pytest.approx(expected, abs=1e-9)
    assert 0 <= niro(counts) <= 1


@pytest.mark.parametrize(
    ("counts", "expected"), [([[3, 1]], 0.25), ([[5], [5]], 0), ([[1, 0], [0, 1]], 1)]
)
def test_niro_with_one_client_class_or_row(counts, expected):
    assert niro(counts) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([], "a table"),
        ([1, 2], "a table"),
        ([[1, 2], [3]], "a table"),
        ([[1, 2], [0, 0]], "client 1 has no rows"),
        ([[1, -2]], "not negative"),
        ([[0.9, 0.1]], "not shares"),
    ],
)
def test_niro_refuses(bad, cause):
    with pytest.raises(InputError, match=cause):
        niro(bad)


def test_effective_groups():
    assert effective_groups([7, 8, 9]) == 3
    assert effective_groups([1, 1, 1, 2]) == pytest.approx(1.6)


@pytest.mark.parametrize(
    ("value", "strategy"), [(0.49, "FedAvg"), (0.5, "FedMedian"), (2, "FedProx")]
)
def test_paper_advice_is_qualified_away_from_ten_clients(value, strategy):
    assert strategy in paper_advice(value, 10)
    assert "ten clients" not in paper_advice(value, 10)
    assert "lower, and cannot pass 4" in paper_advice(value, 4)
    assert "higher" in paper_advice(value, 50)
