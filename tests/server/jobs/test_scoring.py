"""Saved models of every family, scored at the sites."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from fedskew_client.app import SiteApp
from fedskew_client.guard.policy import Policy
from fedskew_common.models.weights import ModelCard, SavedModel
from fedskew_common.task.schema import Column, Task
from fedskew_server.federation.enrolment import enrol
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.patience import Patience
from fedskew_server.grid.fleet import FlowerFleet
from fedskew_server.grid.memory import MemoryGrid
from fedskew_server.jobs.scoring import score_model
from tests.helpers import sites_from

# Fewer columns than the sites have, and categories in another order.
TASK = Task(
    kind="table",
    label="outcome",
    classes=["well", "ill"],
    columns=[Column(name="sex", type="category", categories=["m", "f", "x"]), Column(name="age")],
)
ARRAYS = {
    "coefficients": np.array([[0, 0.05], [0, 0], [0, 0.5], [0, 9]]),
    "intercept": np.array([0, -2.98]),
    "site_intercepts": np.array([[0, -1.98]]),
}
MODEL = SavedModel(ARRAYS, ModelCard(model="logistic", family="regression", task=TASK, sites=["b"]))


def true_logit(frame, site="a"):
    return 0.05 * frame["age"] + 0.5 * (frame["sex"] == "f") - (1.98 if site == "b" else 2.98)


@pytest.fixture(scope="module")
def frames():
    rng, frames = np.random.default_rng(0), {}
    for name in "ab":
        columns = {"dose": rng.random(300), "age": rng.integers(20, 90, 300)}
        frame = pd.DataFrame(columns | {"sex": rng.choice(["f", "m"], 300)})
        ill = rng.random(300) < expit(true_logit(frame))
        frames[name] = frame.assign(outcome=np.where(ill, "ill", "well"))
    return frames


def scored(frames, folder, model=MODEL, policy=None, group=None, **asked):
    sites = sites_from(frames, folder, label="outcome", group=group)
    apps = [SiteApp(site, policy=policy or Policy(allow=["all"])) for site in sites]
    federation = Federation(FlowerFleet(MemoryGrid(apps)), Patience(wait=0))
    roster = enrol(federation, "evaluate")
    return score_model(federation, roster, model, part="all", **asked)


def test_a_regression_on_some_columns_is_scored_as_on_the_rows(frames, tmp_path):
    found = scored(frames, tmp_path, threshold=0.4)
    for name, frame in frames.items():
        ours, logit, ill = found.by_client[name], true_logit(frame, name), frame["outcome"] == "ill"
        slope = LogisticRegression(C=np.inf, tol=1e-10).fit(logit.to_frame(), ill).coef_[0, 0]
        assert ours.auroc == pytest.approx(metrics.roc_auc_score(ill, logit), abs=1e-3)
        assert ours.brier == pytest.approx(metrics.brier_score_loss(ill, expit(logit)))
        assert (ours.observed, ours.expected) == pytest.approx((ill.mean(), expit(logit).mean()))
        assert expit(logit + ours.calibration_intercept).mean() == pytest.approx(ill.mean())
        assert ours.calibration_slope == pytest.approx(slope, abs=1e-4)
        assert min(cell[0] for side in ours.cells for cell in side) >= 5
    ill = frames["a"]["outcome"] == "ill"
    caught = expit(true_logit(frames["a"]))[ill] >= 0.4
    assert found.by_client["a"].sensitivity == pytest.approx(caught.mean())
    everyone = pd.concat(frames.values())["outcome"] == "ill"
    assert found.counts["positive"].sum() == pytest.approx(everyone.sum())


def test_the_positive_class_can_be_the_first(frames, tmp_path):
    model = SavedModel(ARRAYS, MODEL.card.model_copy(update={"positive": "well"}))
    ours = scored(frames, tmp_path, model).by_client["a"]
    assert ours.observed == pytest.approx((frames["a"]["outcome"] == "well").mean())


def test_incomplete_rows_can_be_left_out(frames, tmp_path):
    gaps = frames["a"].astype({"age": float})
    gaps.loc[:9, "age"], gaps.loc[5:19, "sex"], gaps.loc[50:, "dose"] = np.nan, None, np.nan
    assert scored({"a": gaps}, tmp_path, complete=True).by_client["a"].rows == 280


def test_by_default_no_count_leaves_and_the_note_gives_the_line(frames, tmp_path):
    found = scored(frames, tmp_path, policy=Policy(), by="sex")
    sent = found.by_client["a"]
    assert (sent.cells, sent.subgroups, sent.model_extra, found.counts) == (None, {}, {}, {})
    assert sent.errors == {}
    assert 'allow = ["score_counts"]' in found.notes[0]
    assert 'allow = ["subgroup_scores"]' in found.notes[1]


def test_small_counts_stay_at_the_site_even_as_differences(frames, tmp_path):
    few, mixed = frames["a"].assign(outcome="well"), frames["b"].copy()
    few.loc[:2, "outcome"] = "ill"
    mixed.loc[:2, "sex"] = "x"
    found = scored({"a": few, "b": mixed}, tmp_path, by="sex").by_client
    assert (found["a"].cells, found["a"].model_extra, found["a"].subgroups) == (None, {}, {})
    assert list(found["b"].subgroups) == [mixed["sex"].mode()[0]]


def test_no_count_of_one_to_four_follows_from_a_breakdown(frames, tmp_path):
    rng, small = np.random.default_rng(0), {}
    for number in range(40):
        frame = frames["a"].sample(rng.integers(20, 300), random_state=rng)
        shares = rng.dirichlet([3, 3, 0.5, 0.5])
        small[f"s{number}"] = frame.assign(
            sex=rng.choice(["f", "m", "x", ""], len(frame), p=shares)
        )
    seen = Counter()
    for name, reply in scored(small, tmp_path, by="sex", threshold=0.3).by_client.items():
        frame, parts = small[name], reply.subgroups
        risk = expit(true_logit(frame) + 9 * (frame["sex"] == "x"))
        frame = frame.assign(band=1 * (risk >= 0.3) + (risk > 0.5))
        exact = [sex for sex, part in parts.items() if part.accuracy is not None]
        for told, kinds in ((list(parts), ["outcome"]), (exact, ["outcome", "band"])):
            counts = frame.groupby([frame["sex"].where(frame["sex"].isin(told), "rest"), *kinds])
            assert not told or counts.size().min() >= 5
        for sex, part in parts.items():
            assert (part.balanced_accuracy, part.f1, part.kappa) == (None, None, None)
            counting = {"accuracy", "sensitivity", "specificity"} & {
                *part.model_extra,
                *part.errors,
            }
            assert sex in exact or not counting
            assert all({*own} <= {*of} for own, of in zip(part.cells, reply.cells, strict=True))
        for outcome, rate in (("ill", "sensitivity"), ("well", "specificity")):
            bands = frame.loc[frame["outcome"] == outcome, "band"].value_counts()
            assert (rate in reply.model_extra) == (bands.min() >= 5)
        assert min(cell[0] for side in reply.cells for cell in side) >= 5
        seen.update(exact=len(exact), blurred=len(parts) - len(exact), hidden=3 - len(parts))
    assert min(seen.values()) >= 5


def test_a_category_of_few_patients_is_hidden_however_many_rows_they_have(frames, tmp_path):
    frame = frames["a"].assign(patient=range(300))
    frame.loc[:59, "sex"], frame.loc[:59, "patient"] = "x", np.arange(60) % 4
    assert list(
        scored({"a": frame}, tmp_path, by="sex", group="patient").by_client["a"].subgroups
    ) in (
        ["f"],
        ["m"],
    )
