"""What a profile lets the server work out."""

from collections import defaultdict
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sksurv.nonparametric import kaplan_meier_estimator

from fedskew_client.profiling.columns import described_category, described_number
from fedskew_client.profiling.curve import coarse_curve

MIN_CELL = 5


def codes_of(table):
    """The last cell is the missing values."""
    return np.repeat([*range(len(table) - 1), -1], table)


def pinned_cells(tables_by_reply, reach):
    """Small cells that have one value in every table behind a reply."""
    return [
        (tables[0], cell)
        for reply, tables in tables_by_reply.items()
        for cell, values in enumerate(zip(*tables, strict=True))
        if len(set(values)) == 1 and 0 < values[0] < MIN_CELL and max(map(max, tables)) < reach
    ]


@pytest.mark.parametrize(("cells", "reach"), [(2, 40), (3, 19)])
def test_no_small_count_follows_from_a_reply_and_the_rows(cells, reach):
    tables_by_reply = defaultdict(list)
    for table in product(range(reach + 1), repeat=cells):
        if sum(table) >= MIN_CELL:
            found = described_category(codes_of(table), cells - 1, None, MIN_CELL)
            sent = found and tuple(found.distribution.counts)
            tables_by_reply[sum(table), sent].append(table)
    assert pinned_cells(tables_by_reply, reach) == []


def test_withholding_the_small_cell_alone_would_be_caught():
    tables_by_reply = defaultdict(list)
    for table in product(range(12), repeat=2):
        sent = tuple(None if 0 < count < MIN_CELL else count for count in table)
        tables_by_reply[sum(table), sent].append(table)
    assert ((1, 9), 0) in pinned_cells(tables_by_reply, 12)


@pytest.mark.parametrize("values", [(0, 1), (1, 2, 7)])
def test_a_mean_does_not_give_back_the_count_of_a_rare_number(values):
    replies = {
        described_number(
            np.repeat(np.array(values, float), [60 - rare, *[30] * (len(values) - 2), rare]),
            None,
            MIN_CELL,
        ).distribution.model_dump_json()
        for rare in range(1, MIN_CELL)
    }
    assert len(replies) == 1


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.none() | st.integers(0, 25), min_size=5, max_size=200), st.integers(2, 12))
def test_counts_are_never_small_and_add_up_to_the_rows(values, min_cell):
    found = described_number(np.array(values, float), None, min_cell)
    counts = [count for count in found.distribution.counts if count] if found else [len(values)]
    assert sum(counts) == len(values)
    assert not found or min(counts) >= min_cell
    assert not found or all(values.count(v) >= min_cell for v in found.distribution.values)


def test_no_least_or_greatest_value_leaves():
    values = np.random.default_rng(0).lognormal(size=300)
    sent = described_number(values, None, MIN_CELL).distribution
    ordered = np.sort(values)
    assert sent.values == []
    assert ordered[1] < min(sent.runs)
    assert max(sent.runs) < ordered[-2]


def test_a_cell_of_many_rows_but_few_patients_is_small():
    codes = np.repeat([0, 1], [100, 40])
    patients = np.concatenate([np.arange(100), np.repeat([100, 101], 20)])
    assert described_category(codes, 2, None, MIN_CELL).distribution.counts == [0, 100, 40, 0]
    assert described_category(codes, 2, patients, MIN_CELL).distribution.counts == [0, 140, None, 0]


def test_the_curve_is_kaplan_and_meiers_with_enough_events_between_its_points():
    rng = np.random.default_rng(0)
    time, event = rng.exponential(30, 120).round(), rng.random(120) < 0.5
    curve = coarse_curve(event, time, MIN_CELL)
    times, survival = kaplan_meier_estimator(event, time)
    expected = survival[np.searchsorted(times, curve.times, "right") - 1]
    assert curve.survival == pytest.approx(expected, abs=0.005)
    assert np.histogram(time[event], [-1, *np.add(curve.times, 1e-9), 1e9])[0].min() >= MIN_CELL
