import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedskew_common.base.errors import JobError
from fedskew_common.stats.skew.accuracies.evidence import Evidence, Reported
from fedskew_common.stats.skew.comparison import Sample
from fedskew_common.stats.skew.metrics import concentration, niro
from tests.common.stats.simulated import diagnose, federation, name, transfer

TEN = [300] * 10
EVEN = np.full(10, 0.1)


def diagnosed(*args, **settings):
    found = diagnose(federation(1, *args, **settings), 0)
    return found, " ".join(found.summary)


def test_by_hand():
    counts = {"a": [90, 10], "b": [100, 100], "c": [0, 400]}
    sites = [Sample(n, sum(c) - 50, 50, 50, concentration(c)) for n, c in counts.items()]
    accuracy = {
        "a": {"a": 0.7, "b": 0.6, "c": 0.5},
        "b": {"a": 0.8, "b": 0.8, "c": 0.8},
        "c": {"a": 0.1, "c": 0.9},
    }
    reports = {o: {c: Reported(value) for c, value in row.items()} for o, row in accuracy.items()}
    found = diagnose(Evidence(sites, 2, reports), 0)
    assert found.by_origin == pytest.approx({"a": 1 / 3, "b": 0, "c": 1.6})
    assert found.dataskew == pytest.approx(1 / 3)
    assert found.accuracy == accuracy
    assert found.niro == pytest.approx(niro(list(counts.values())))


def test_identical_clients():
    found, text = diagnosed(TEN, EVEN)
    assert (found.skewed, found.kinds, found.outliers, found.warnings) == (False, [], [], [])
    assert found.groups == [[name(client) for client in range(10)]]
    assert (found.verdict, "FedAvg" in text) == ("undecided", False)
    assert f"a gap of up to {100 * found.gap_bound:.1f} points of accuracy" in found.summary[0]


def test_identical_imbalance_raises_niro_but_is_not_skew():
    found, text = diagnosed(TEN, [0.9, 0.1])
    assert found.niro == pytest.approx(0.64, abs=0.03)
    assert (found.skewed, found.kinds) == (False, [])
    assert "raises NIRo but is not skew" in text


def test_sizes_alone_are_a_kind_but_not_a_difference_in_data():
    found, text = diagnosed([50, 50, 100, 1000], EVEN)
    assert (found.skewed, found.kinds) == (False, ["quantity"])
    assert "from 200 to 4,000 rows" in text


def test_label_skew_in_two_classes_rules_feature_skew_out():
    positive = np.linspace(0.1, 0.9, 10)
    found, text = diagnosed(TEN, np.c_[1 - positive, positive], [0.95, 0.7])
    assert (found.kinds, found.undecided) == (["label"], [])
    assert "different shares" in text
    assert "fedskew recommend" in text


def test_label_and_feature_skew_together():
    positive = np.linspace(0.1, 0.9, 10)
    found, text = diagnosed(TEN, np.c_[1 - positive, positive], transfer([0, 1] * 5))
    assert found.kinds == ["label", "feature"]
    assert "worse than that explains" in text


def test_mirrored_imbalance_is_label_skew_though_concentrations_are_equal():
    found, _ = diagnosed(TEN, [[0.8, 0.2], [0.2, 0.8]] * 5, [0.98, 0.5])
    assert found.kinds == ["label"]


def test_two_classes_each_is_label_skew_though_concentrations_are_equal():
    held = np.eye(10) + np.roll(np.eye(10), 1, axis=1)
    found, text = diagnosed(TEN, held / 2, 0.97 * held[:, None, :])
    assert (found.kinds, found.undecided, len(found.groups)) == (["label"], ["feature"], 1)
    assert "cannot tell whether their features differ" in text


def test_feature_skew_without_groups():
    found, text = diagnosed(TEN, EVEN, transfer(range(10)))
    assert (found.kinds, found.outliers, len(found.groups)) == (["feature"], [], 1)
    assert "fedskew explain" in text


def test_without_the_label_number_the_kind_is_undecided():
    found, text = diagnosed(TEN, EVEN, transfer(range(10)), noise_scale=0.01)
    assert found.kinds == found.undecided == ["label", "feature"]
    assert found.niro is None
    assert "cannot tell label skew from feature skew" in text
    assert "withheld the label number" in found.warnings[0]
    assert "privacy noise" in found.warnings[1]


@pytest.mark.parametrize("membership", [[0, 1] * 5, [0, 1, 2] * 3 + [0], [0] * 7 + [1] * 3])
def test_groups_are_recovered(membership):
    found, text = diagnosed(TEN, EVEN, transfer(membership))
    planted = [[name(c) for c in range(10) if membership[c] == g] for g in sorted(set(membership))]
    assert (found.groups, found.outliers) == (planted, [])
    assert f"within {len(planted)} groups" in text


@pytest.mark.parametrize(("clients", "origins"), [(3, 3), (10, 10), (10, 1), (200, 10)])
@pytest.mark.parametrize("odd", [0, 2])
def test_an_outlier_is_named(clients, origins, odd):
    recall = transfer(np.arange(clients) == odd)[:origins]
    found, text = diagnosed([300] * clients, EVEN, recall, origins=origins)
    assert (found.kinds, found.outliers) == (["outlier"], [name(odd)])
    assert found.dataskew_without_outliers < found.dataskew / 3
    assert found.groups[-1] == [name(odd)]
    assert f"{name(odd)} stands apart in how models score there" in text
    assert "The rest differ" not in text


def test_an_outlier_is_named_among_clients_that_all_differ_a_little():
    recall = np.array([*np.linspace(0.8, 0.9, 9), 0.2])[:, None]
    found, text = diagnosed([3000] * 10, EVEN, recall)
    assert (found.kinds, found.outliers) == (["feature", "outlier"], [name(9)])
    assert "The rest differ among themselves too" in text


def test_balanced_accuracy_finds_the_site_where_every_rare_case_is_missed():
    recall = np.array([[0.95, 0.9]] * 9 + [[0.997, 0.0]])
    found, _ = diagnosed(TEN, [0.95, 0.05], recall)
    assert found.dataskew < found.noise_floor
    assert found.outliers == [name(9)]


def test_warns_of_untrained_models_small_clients_and_a_single_origin():
    found, text = diagnosed([300, 300, 4], [0.9, 0.1], [1.0, 0.0], origins=1)
    untrained, small, single = found.warnings
    assert f"{name(0)} may have learned nothing" in untrained
    assert f"test rows: {name(2)}." in small
    assert "one model traveled" in single
    assert "FedAvg" not in text


def test_the_order_of_replies_does_not_matter():
    evidence = federation(0, TEN, EVEN)
    reports = {o: dict(reversed(row.items())) for o, row in reversed(evidence.reports.items())}
    reordered = replace(evidence, sites=evidence.sites[::-1], reports=reports)
    assert diagnose(reordered, 5) == diagnose(evidence, 5)


def test_one_score_is_nothing_to_compare():
    with pytest.raises(JobError, match="two clients"):
        diagnose(federation(0, [100], EVEN), 0)


@st.composite
def any_evidence(draw):
    fraction = st.sampled_from([0.0, 1.0]) | st.floats(0, 1)
    sizes = st.sampled_from([1, 2, 30, 10**7])
    sites = []
    for client in range(draw(st.integers(2, 8))):
        rows = draw(sizes)
        units = draw(st.floats(1, rows))
        sites.append(Sample(name(client), draw(sizes), rows, units, draw(st.none() | fraction)))
    maybe, noise = st.none() | fraction, st.sampled_from([0, 0, 1e-9, 1e3])
    report = st.builds(Reported, fraction, maybe, noise, maybe)
    names = st.sampled_from([site.name for site in sites])
    rows = st.dictionaries(names, report, min_size=2)
    reports = st.dictionaries(names, rows, min_size=1)
    return Evidence(sites, draw(st.sampled_from([1, 2, 10])), draw(reports), draw(reports))


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, deadline=None, max_examples=150)
@given(any_evidence())
def test_any_evidence_gives_a_whole_and_consistent_result(evidence):
    found = diagnose(evidence, 0)
    json.dumps(found.model_dump(), allow_nan=False)
    clients = {client for row in evidence.reports.values() for client in row}
    assert sorted(client for group in found.groups for client in group) == sorted(clients)
    assert found.interval[0] <= found.dataskew <= found.interval[1]
    assert (found.verdict == "differ") == found.skewed == (found.p_value <= 0.01)
    assert found.verdict != "alike" or found.gap_bound < found.margin
    assert found.skewed == bool(set(found.kinds) - {"quantity"})
