"""A saved model scored again, against scikit-learn on the pooled rows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from fedskew import JobError
from fedskew_client.app import SiteApp
from fedskew_client.data import find_shards
from fedskew_client.data.draft import draft_task
from fedskew_client.guard.policy import Policy
from fedskew_common.models.weights import SavedModel
from fedskew_common.task.schema import load_task
from fedskew_server.jobs.evaluate.blocks import evaluation_sections
from fedskew_server.jobs.evaluate.spec import EvaluateSpec
from fedskew_server.jobs.fit.spec import FitSpec
from fedskew_server.jobs.train.spec import TrainSpec
from fedskew_server.pages.blocks import Text
from tests.helpers import ROLES, ROOT, sites_from, wards
from tests.server.jobs.simulated_scores import coverage
from tests.server.jobs.test_scoring import MODEL, frames, true_logit  # noqa: F401
from tests.support import run_apps, run_in_memory, sites_of

OLD = ROOT / "tests/stored/0.1.0"


def evaluate(sites, model=MODEL, policies=None, **settings):
    apps = [SiteApp(s, policy=(policies or {}).get(s.name, Policy(allow=["all"]))) for s in sites]
    return run_apps(apps, EvaluateSpec(model="0" * 64, wait=0, **settings), start=model).result


def said(result):
    blocks = [block for section in evaluation_sections(result) for block in section.blocks]
    return " ".join(block.text for block in blocks if isinstance(block, Text))


@pytest.fixture
def sites(frames, tmp_path):  # noqa: F811
    return sites_from(frames, tmp_path, label="outcome")


def test_the_stroke_countries_score_as_their_pooled_rows_do(test_data, tmp_path):
    paths, columns = find_shards(test_data / "stroke/countries"), ["AGE", "RSBP", "SEX", "RCONSC"]
    sites = sites_of(paths, tmp_path, draft_task(list(paths.values()), "outcome")[0])
    model = run_in_memory(sites, FitSpec(columns=columns, wait=0)).models["model"]
    result = evaluate(sites, model, rows="all", by="SEX", threshold=0.6)

    rows = pd.concat(map(pd.read_csv, paths.values()), ignore_index=True)
    x, poor = pd.get_dummies(rows[columns], drop_first=True), rows["outcome"] == "poor"
    pooled = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(x, poor)
    logits = pooled.decision_function(x)
    parts = [(result.intervals, poor | True)]
    parts += [(result.breakdown[sex].intervals, rows["SEX"] == sex) for sex in "FM"]
    for found, among in parts:
        y, logit = poor[among], logits[among]
        slope = LogisticRegression(C=np.inf, tol=1e-10).fit(logit[:, None], y).coef_[0, 0]
        wanted = {
            "accuracy": metrics.accuracy_score(y, logit > 0),
            "pooled_auroc": metrics.roc_auc_score(y, logit),
            "brier": metrics.brier_score_loss(y, expit(logit)),
            "sensitivity": metrics.recall_score(y, expit(logit) >= 0.6),
            "specificity": metrics.recall_score(~y, expit(logit) < 0.6),
            "observed": y.mean(),
            "expected": expit(logit).mean(),
        }
        assert {name: found[name].estimate for name in wanted} == pytest.approx(wanted, abs=1e-3)
        assert found["calibration_slope"].estimate == pytest.approx(slope, abs=0.005)
    false, true, _ = metrics.roc_curve(poor, logits)
    ours = np.array(result.curves.roc).T
    assert ours[1] == pytest.approx(np.interp(ours.sum(axis=0), false + true, true), abs=0.003)
    tenths = poor.groupby(pd.qcut(logits, 10), observed=True).mean()
    observed = [group.observed.estimate for group in result.curves.calibration]
    assert observed == pytest.approx(tenths.tolist(), abs=0.01)
    assert "sweden; and too low at uk." in said(result)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "model"), [("number", "trees"), ("survival", "linear")])
def test_a_trained_model_scores_as_its_training_said(target, model, tmp_path):
    sites = sites_from(wards(target), tmp_path, **ROLES[target])
    trained = run_in_memory(sites, TrainSpec(model=model, rounds=2, by="smoker", wait=0))
    again = evaluate(sites, trained.models["model"], by="smoker")
    assert list(again.breakdown) == ["no", "yes"]
    assert again.intervals.keys() == {score.name for score in again.score_kinds}
    for name, interval in again.intervals.items():
        assert dict(interval) == pytest.approx(dict(trained.result.intervals[name]), abs=1e-5)
        assert interval.low < getattr(again, name) < interval.high


@pytest.mark.slow
def test_a_model_of_the_first_release_scores_as_that_release_said(tmp_path):
    results = json.loads((OLD / "expected.json").read_text())["results"]
    then = next(result for result in results.values() if "rounds" in result)
    sites = sites_of(find_shards(OLD / "shards"), tmp_path, load_task(OLD / "shards/task.toml"))
    now = evaluate(sites, SavedModel.load(OLD / "model.safetensors"))
    for key in ("accuracy", "balanced_accuracy", "auroc", "loss"):
        assert getattr(now, key) == pytest.approx(then[key], abs=1e-5)


def test_the_other_positive_class_trades_sensitivity_for_specificity(sites):
    ill = evaluate(sites, rows="all", positive="ill", threshold=0.41)
    well = evaluate(sites, rows="all", positive="WELL", threshold=0.59, score="sensitivity")
    assert (well.sensitivity, well.observed) == pytest.approx((ill.specificity, 1 - ill.observed))
    assert well.calibration_intercept == pytest.approx(-ill.calibration_intercept, abs=1e-3)
    assert said(well).startswith(f"Sensitivity at a risk of 0.59: {ill.specificity:.1%} (")


def test_a_score_speaks_only_of_the_sites_that_gave_it(sites):
    result = evaluate(sites, policies={"b": Policy()}, rows="all", score="brier")
    assert result.brier == result.by_client["a"].brier
    assert "on 300 rows at 1 client." in said(result)
    assert "the curves leave out b." in said(result)
    hiding = evaluate(sites, policies={"b": Policy(label_number=False)}, score="auroc")
    assert f"{hiding.auroc:.3f} (no interval)" in said(hiding)


def test_a_categorys_accuracy_is_estimated_or_not_given_where_a_count_is_small(frames, sites):  # noqa: F811
    def breakdown(*allow):
        policies = {"a": Policy(allow=allow, min_cell=25), "b": Policy(allow=allow)}
        return evaluate(sites, policies=policies, rows="all", by="sex")

    estimated, bare = breakdown("all"), breakdown("subgroup_scores")
    right = pd.concat(
        ((true_logit(rows, name) > 0) == (rows["outcome"] == "ill"))[rows["sex"] == "f"]
        for name, rows in frames.items()
    )
    women = estimated.breakdown["f"]
    assert ("a" in women.estimated, women.rows) == (True, len(right))
    assert women.intervals["accuracy"].estimate == pytest.approx(right.mean(), abs=0.02)
    assert list(bare.breakdown["f"].intervals) == ["auroc"]
    assert "There is no accuracy for 'f'" in said(bare)


def test_repeating_each_patients_row_does_not_narrow_an_interval(frames, sites, tmp_path):  # noqa: F811
    repeated = {n: pd.concat([rows.assign(patient=rows.index)] * 4) for n, rows in frames.items()}
    visits = sites_from(repeated, tmp_path / "visits", label="outcome", group="patient")
    once, often = (evaluate(where, rows="all").intervals for where in (sites, visits))
    assert len(once) == 13
    for name, interval in once.items():
        assert dict(often[name]) == pytest.approx(dict(interval), abs=0.004), name
    rough = evaluate(visits, policies=dict.fromkeys("ab", Policy()))
    assert "each patient there counts as one row" in said(rough)


def test_a_rare_outcome_does_not_pass_for_a_useless_model(frames, tmp_path):  # noqa: F811
    rng = np.random.default_rng(0)
    rare = {
        name: rows.assign(
            outcome=np.where(rng.random(300) < expit(true_logit(rows) - 3), "ill", "well")
        )
        for name, rows in frames.items()
    }
    warning = evaluate(sites_from(rare, tmp_path, label="outcome"), rows="all").warnings[0]
    assert "It does rank the rows better than chance" in warning


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"score": "rmse"}, "has no score rmse. Go by one of accuracy, "),
        ({"by": "age"}, "Name one of 'sex'"),
        ({"positive": "dead"}, "is not one of the classes"),
    ],
)
def test_a_setting_that_the_task_cannot_have_is_refused(sites, settings, message):
    with pytest.raises(JobError, match=message):
        evaluate(sites, **settings)


def test_a_threshold_needs_two_classes_and_a_model_needs_sites_that_fit(tmp_path):
    sites = sites_from(wards("number"), tmp_path, **ROLES["number"])
    with pytest.raises(JobError, match="--threshold needs a label with two classes"):
        run_in_memory(sites, TrainSpec(model="trees", threshold=0.2, wait=0))
    with pytest.raises(JobError, match="its task has the target number"):
        evaluate(sites)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["two classes", "number", "survival"])
def test_intervals_by_patient_hold_the_truth(kind):
    """The bounds are four standard errors. `benchmarks.coverage` has more federations."""
    top, each = coverage(kind, grouped=True, federations=120, times=100)
    assert min(top.values()) > 0.87
    assert 0.915 < min(each.values()) <= max(each.values()) < 0.986
