"""The model that a site fits alone, and its comparison with the federation's."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.linear_model import BayesianRidge
from sklearn.metrics import roc_auc_score

from benchmarks.fit import LOCAL, fitted
from fedskew_client.guard.gate import Gate
from fedskew_client.guard.policy import Policy
from fedskew_client.learners.alone import own_regression, own_trees
from fedskew_client.refusal import Refusal
from fedskew_common.queries.alone import CompareAlone, OwnTrees
from fedskew_common.queries.base import Setup
from fedskew_common.queries.regression import Survey
from fedskew_common.wire.records import to_record
from tests.helpers import sites_from

SETUP = Setup(job="fit", model="none")


def table(rows, seed=0, columns=2, level=0.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    ill = rng.random(rows) < expit(x[:, 0] - x[:, 1] / 2 + level)
    return pd.DataFrame(x).add_prefix("x").assign(ill=np.where(ill, "y", "n"))


def rows_of(part):
    return part.x[np.arange(len(part))].astype(float)


def compared(site, model, policy=LOCAL):
    request = CompareAlone(setup=SETUP, card=model.card, score="auroc")
    return Gate(site, policy).respond(request, {"model": to_record(model.weights)})[0]


def test_with_many_rows_the_own_regression_is_that_of_statsmodels(tmp_path):
    (site,) = sites_from({"a": table(600)}, tmp_path, label="ill")
    train, test = site.shard.train, site.shard.test
    params = sm.Logit(train.y, sm.add_constant(rows_of(train))).fit(disp=False).params
    outputs = own_regression(site, site.shard.task)
    np.testing.assert_allclose(outputs[:, 1], sm.add_constant(rows_of(test)) @ params, atol=1e-6)


def test_the_chosen_ridge_is_that_of_most_evidence(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 30))).add_prefix("x")
    x = ((frame - frame.mean()) / frame.std(ddof=0)).to_numpy()
    frame["y"] = x @ rng.normal(0, 0.2, 30) + rng.normal(size=120)
    sites = sites_from({"a": frame[:50], "b": frame[50:]}, tmp_path, label="y")
    reference = BayesianRidge(tol=1e-9).fit(x, frame.y)
    assert fitted(sites, ridge="auto").result.ridge == pytest.approx(
        reference.lambda_ / reference.alpha_, rel=0.05
    )
    assert fitted(sites, ridge="auto", columns=["x0"]).result.ridge > 0


def test_with_enough_rows_for_each_term_no_ridge_is_chosen(tmp_path):
    sites = sites_from({"a": table(300), "b": table(300, 1)}, tmp_path, label="ill")
    chosen, plain = (fitted(sites, ridge=ridge).result for ridge in ("auto", 0))
    assert (chosen.ridge, chosen.coefficients) == (0, plain.coefficients)


@pytest.mark.parametrize("labels", [["n"] * 40, ["n", "y"] * 3])
def test_a_site_with_one_class_or_fewer_rows_than_terms_still_has_a_model(tmp_path, labels):
    frames = {"a": table(len(labels), columns=9).assign(ill=labels), "b": table(50, columns=9)}
    site, _ = sites_from(frames, tmp_path, label="ill")
    task, recipe = site.shard.task, OwnTrees(rounds=5, rate=0.3)
    for outputs in (own_regression(site, task), own_trees(site, task, recipe, None)):
        assert outputs.shape == (len(site.shard.test), 2) and np.isfinite(outputs).all()


@pytest.mark.slow
def test_the_interval_holds_the_true_gain_about_nineteen_times_in_twenty(tmp_path):
    """The two models stay as they are, and only the test rows are drawn anew."""
    own, other, everyone = table(40, 1), table(400, 2), table(200_000, 3)
    model = fitted(sites_from({"a": other, "b": own}, tmp_path, label="ill")).models["model"]
    frames = {
        f"draw-{n}": pd.concat([own.assign(part="train"), table(120, 10 + n).assign(part="test")])
        for n in range(60)
    }
    frames["truth"] = pd.concat([own.assign(part="train"), everyone.assign(part="test")])
    *draws, truth = sites_from(frames, tmp_path / "draws", label="ill", split="part")
    risk = rows_of(truth.shard.test) / model.card.scaling.std @ model.weights["coefficients"][:, 1]
    alone = own_regression(truth, truth.shard.task)[:, 1]
    gain = roc_auc_score(truth.shard.test.y, risk) - roc_auc_score(truth.shard.test.y, alone)
    replies = [compared(site, model) for site in draws]
    misses = np.array([reply.federated - reply.alone - gain for reply in replies])
    reaches = np.array([reply.reach for reply in replies])
    assert np.mean(np.abs(misses) <= reaches) >= 0.88
    assert reaches.mean() < 1.4 * 1.96 * misses.std()


def test_a_site_tells_nothing_of_a_few_outcomes_and_only_if_it_allows_it(tmp_path):
    frames = {"common": table(400), "rare": table(200, 1, level=-3.5)}
    common, rare = sites = sites_from(frames, tmp_path, label="ill")
    model = fitted(sites).models["model"]
    assert 0 < rare.shard.test.y.sum() < 5
    assert compared(rare, model).model_dump(exclude_none=True) == {"rows": 50}
    assert compared(common, model).alone > 0.6
    with pytest.raises(Refusal, match="own_model"):
        compared(common, model, Policy())


def test_sums_over_training_rows_need_the_test_rows_to_be_enough_too(tmp_path):
    """The server has the sums over all rows, and could subtract."""
    (site,) = sites_from({"a": table(60, columns=9)}, tmp_path, label="ill")
    gate, columns = Gate(site, Policy(allow=["all"])), [f"x{n}" for n in range(9)]
    survey = Survey(setup=SETUP, family="logistic", columns=columns)
    assert gate.respond(survey, {})[1]["sums"]["rows"] == 60
    with pytest.raises(Refusal, match="too few rows for 10 terms"):
        gate.respond(survey.model_copy(update={"part": "train"}), {})
