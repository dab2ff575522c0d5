"""`fit`, on the real sites with no network, beside statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from flwr.app import Error, Message
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import fedskew
from benchmarks.fit import REAL, against_statsmodels, fitted, gap, pooled_fit
from fedskew_client.data import find_shards
from fedskew_client.guard.policy import Policy
from fedskew_common.queries.base import REFUSED
from fedskew_common.stats.regression import newton
from fedskew_common.task.schema import Column, Task
from fedskew_common.wire.records import to_record, weights_in
from fedskew_server.jobs.fit.blocks import fit_sections
from tests.helpers import write_tables
from tests.support import sites_of

COLUMNS = ["age", "dose", "ward"]
LABELS = {
    "linear": {"target": "number"},
    "poisson": {"target": "number"},
    "logistic": {"classes": ["0", "1"]},
    "multinomial": {"classes": ["0", "1", "2"]},
    "cox": {"target": "survival", "time": "days"},
}
HESSIANS = Policy(allow=["hessians"])


def patients(family="logistic", rows=300, seed=0):
    """Each has three rows, which agree."""
    rng, patient = np.random.default_rng(seed), np.arange(rows) // 3
    frame = pd.DataFrame(
        {
            "age": rng.integers(30, 90, rows),
            "dose": rng.gamma(4, 0.25, rows).round(2),
            "ward": rng.choice(["a", "b", "c"], rows),
            "patient": patient,
            "days": np.nan,
        }
    )
    linear = (frame.age - 60) / 30 - 0.5 * frame.dose + 0.6 * (frame.ward == "c")
    linear += rng.normal(0, 0.4, rows)[patient]
    if family == "cox":
        days = rng.exponential(8 * np.exp(-linear))
        return frame.assign(days=np.ceil(days), y=(rng.random(rows) < 0.7).astype(int))
    latent = linear + rng.logistic(size=rows)
    labels = {"linear": 50 + latent, "poisson": rng.poisson(np.exp(linear))}
    labels |= {"logistic": np.digitize(latent, [0]), "multinomial": np.digitize(latent, [-1, 1])}
    return frame.assign(y=labels[family])


def dealt(frame, owners=None):
    owners = frame.patient % 3 if owners is None else owners
    return {f"site-{owner}": rows for owner, rows in frame.groupby(owners)}


def sites_with(frames, folder, family="logistic", wards="abc", **roles):
    roles, first = LABELS[family] | roles, next(iter(frames.values()))
    others = [name for name in ("patient", "days") if name not in roles.values()]
    numbers = [Column(name=name) for name in first if name not in ("y", "ward", "patient", "days")]
    columns = [*numbers, Column(name="ward", type="category", categories=list(wards))]
    task = Task(kind="table", columns=columns, label="y", ignore=others, **roles)
    return sites_of(find_shards(write_tables(frames, folder / "rows")), folder, task)


def fit_of(frame, folder, family="logistic", **settings):
    return fitted(sites_with(dealt(frame), folder, family), **settings).result


def reference(frames, family="logistic", columns=COLUMNS, **how):
    return pooled_fit(frames, family, columns, "y", "days", **how)


def predicted(outcome, frame, folder, **options):
    outcome.models["model"].save(folder / "model.safetensors")
    return fedskew.predict(folder, frame, **options)


def after_sums(count, change):
    """A mod that changes a site's reply, once it has sent its derivatives this often."""
    seen = []

    def mod(message, context, call_next):
        reply = call_next(message, context)
        seen.append(message.metadata.message_type == "query.derivatives")
        return change(message, reply) if seen[-1] and sum(seen) > count else reply

    return mod


def refusing(message, reply):
    return Message(Error(REFUSED, "it has withdrawn"), reply_to=message)


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
def test_the_real_data_gives_the_pooled_fit(name, test_data, tmp_path):
    result, largest = against_statsmodels(test_data, name, tmp_path)
    assert largest < 1e-6
    assert (result.missing, result.warnings) == ([], [])
    sizes = {"stroke": (15_523, 10), "exams": (4_059, 65), "dialysis": (6_805, 67)}
    assert (result.rows, len(result.by_client)) == sizes[name]


@pytest.mark.parametrize("family", LABELS)
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_any_split_gives_the_pooled_fit(family, seed, tmp_path):
    """The first site is tiny, and has one class, no count above 0, or no event."""
    frame, rng = patients(family, seed=seed), np.random.default_rng(seed)
    frame.loc[rng.choice(300, 20), "dose"] = frame.loc[rng.choice(300, 10), "ward"] = None
    by = [frame.patient, frame.age, frame.ward.fillna("a"), frame.y.where(frame.y == 0, 1)][seed]
    owners = 1 + np.digitize(by.rank(method="first"), np.sort(rng.choice([60, 140, 250], 2)))
    owners[np.argsort(frame.y.to_numpy(), kind="stable")[: rng.integers(2, 12)]] = 0
    frames = dealt(frame, owners)
    asked = "logistic" if family == "multinomial" else family
    result = fitted(sites_with(frames, tmp_path, family), family=asked).result
    assert family == "linear" or not frames["site-0"].y.any()
    assert (result.rows, result.missing) == (len(frame.dropna(subset=COLUMNS)), [])
    expected = reference(frames, family)
    assert sorted(result.coefficients) == sorted(expected.index)
    assert gap(result, expected) < 1e-6


@pytest.mark.parametrize("family", [pytest.param(f, marks=pytest.mark.slow) for f in LABELS])
@pytest.mark.parametrize("errors", ["robust", "clustered"])
def test_robust_errors_are_the_pooled_ones(family, errors, tmp_path):
    frame = patients(family, seed=5)
    frame["days"] += np.arange(300) / 1000  # statsmodels' residuals do not follow Efron's ties.
    frames = dealt(frame, frame.patient // 40)
    sites = sites_with(frames, tmp_path, family, group="patient")
    asked = "logistic" if family == "multinomial" else family
    result = fitted(sites, family=asked, standard_errors=errors).result
    frames = {name: rows.assign(row=rows.index) for name, rows in frames.items()}
    expected = reference(frames, family, clusters="patient" if errors == "clustered" else "row")
    if family == "cox":  # There statsmodels makes no correction for small samples.
        units = 100 if errors == "clustered" else 300
        expected["se"] *= np.sqrt(units / (units - 1) * 299 / 296)
    assert gap(result, expected) < 1e-6
    assert any("likely too small" in w for w in result.warnings) == (errors == "robust")


@pytest.mark.parametrize("family", ["linear", "logistic"])
def test_intervals_and_p_values_are_the_pooled_ones(family, tmp_path):
    frame = patients(family, rows=60)
    found = fit_of(frame, tmp_path, family, columns=["age"]).coefficients["age"]
    model = (sm.OLS if family == "linear" else sm.Logit)(frame.y, sm.add_constant(frame.age))
    expected = model.fit()
    assert [found.low, found.high] == pytest.approx(list(expected.conf_int().loc["age"]))
    assert found.p_value == pytest.approx(expected.pvalues["age"])
    assert found.ratio_low == (None if family == "linear" else pytest.approx(np.exp(found.low)))


def test_each_site_can_have_its_own_intercept(tmp_path):
    frames = dealt(frame := patients())
    well = {"site-3": frame[:12].assign(y=0)}
    sites = sites_with(frames | well, tmp_path, group="patient")
    outcome = fitted(sites, by_site=True, standard_errors="model")
    expected = reference(frames, by_site=True)
    assert gap(outcome.result, expected) < 1e-6
    assert "the intercept of 'site-3' has no finite estimate" in " ".join(outcome.result.warnings)
    mean = np.average(expected.estimate[list(frames)], weights=list(map(len, frames.values())))
    assert outcome.result.coefficients["intercept"].estimate == pytest.approx(mean)
    row = pd.DataFrame({"age": [0], "dose": [0], "ward": ["a"]})
    for site, logit in (("site-1", expected.estimate["site-1"]), (None, mean)):
        assert predicted(outcome, row, tmp_path, site=site)["p(1)"][0] == pytest.approx(
            expit(logit)
        )
    clustered = fitted(sites[:3], by_site=True).result
    assert gap(clustered, reference(frames, by_site=True, clusters="patient")) < 1e-6


def test_the_positive_class_turns_the_odds_round(tmp_path):
    frame = patients()
    result = fit_of(frame, tmp_path, positive="0")
    assert gap(result, reference(dealt(frame.assign(y=1 - frame.y)))) < 1e-6
    assert "y being '0' rather than '1'" in fit_sections(result)[0].blocks[0].text


def test_ridge_penalises_scaled_numbers_and_not_the_intercept(tmp_path):
    frame = patients()
    result = fit_of(frame, tmp_path, ridge=20)
    x = pd.get_dummies(frame[COLUMNS], prefix_sep="=", drop_first=True, dtype=float)
    spread = x.std(ddof=0).where(["=" not in term for term in x], 1)
    expected = LogisticRegression(C=1 / 20, solver="newton-cholesky", tol=1e-12)
    expected.fit(x / spread, frame.y)
    found = [result.coefficients[term].estimate for term in x]
    assert found == pytest.approx(list(expected.coef_[0] / spread), abs=1e-6)


def test_kept_rows_get_terms_for_their_blanks_which_the_saved_model_uses(tmp_path):
    frame = patients()
    frame.loc[::5, "dose"] = frame.loc[::7, "ward"] = None
    outcome = fitted(sites_with(dealt(frame), tmp_path), keep_incomplete=True)
    x = pd.get_dummies(frame[COLUMNS], prefix_sep="=", drop_first=True, dtype=float)
    x = x.fillna(x.mean()).assign(**{f"{c}=(blank)": 1.0 * frame[c].isna() for c in COLUMNS[1:]})
    expected = sm.Logit(frame.y, x.assign(intercept=1)).fit(disp=False)
    table = pd.DataFrame({"estimate": expected.params, "se": expected.bse})
    assert gap(outcome.result, table) < 1e-6
    assert list(predicted(outcome, frame, tmp_path)["p(1)"]) == pytest.approx(expected.predict())


def test_incomplete_rows_are_counted_by_site_and_a_lost_site_is_named(tmp_path):
    frame = patients()
    frame.loc[(frame.patient % 3 == 0) | (frame.patient % 3 == 1) & (frame.index > 60), "dose"] = (
        None
    )
    result = fit_of(frame, tmp_path)
    used = {name: (site.rows, site.incomplete) for name, site in result.by_client.items()}
    assert used == {"site-0": (0, 102), "site-1": (21, 78), "site-2": (99, 0)}
    lost = "most of the rows (180 of 300); every row of site-0; most rows of site-1"
    assert lost in result.warnings[0] and "'dose'" in result.warnings[0]
    assert "120 rows at 2 sites" in fit_sections(result)[0].blocks[0].text


@pytest.mark.parametrize("family", ["logistic", "poisson", "cox"])
def test_a_category_with_no_events_is_named_and_the_rest_hold(family, tmp_path):
    frame = patients(family)
    frame.loc[frame.ward == "b", "y"] = 0
    result = fitted(sites_with(dealt(frame), tmp_path, family), family=family).result
    assert result.not_estimated == {"ward=b": "separation"}
    assert "no finite estimate for 'ward=b'" in result.warnings[0]
    assert gap(result, reference(dealt(frame[frame.ward != "b"]), family)) < 1e-6


def test_a_column_that_gives_the_outcome_away_fails_the_fit_unless_penalised(tmp_path):
    frame = patients()
    sites = sites_with(dealt(frame.assign(leak=frame.y * 5 + frame.dose)), tmp_path)
    with pytest.raises(fedskew.JobError, match=r"Separation.*'leak'.*--ridge 1"):
        fitted(sites)
    assert fitted(sites, ridge=1).result.coefficients["leak"].low > 0


def test_collinear_constant_and_empty_terms_are_named_and_left_out(tmp_path):
    frame = patients()
    frames = dealt(frame.assign(total=frame.age / 7 + frame.dose, same=0.1))
    result = fitted(sites_with(frames, tmp_path, wards="zabc")).result
    assert result.not_estimated == {"ward=z": "empty", "total": "collinear", "same": "collinear"}
    told = " ".join(result.warnings)
    assert "'total' is collinear with 'age', 'dose'" in told
    assert "'same' is the same in every row" in told and "has 'ward=z'" in told
    assert result.references == {"ward": "a"}
    assert gap(result, reference(frames)) < 1e-6


def test_a_fit_that_does_not_converge_names_its_terms(tmp_path, monkeypatch):
    monkeypatch.setattr(newton, "MAX_STEPS", 2)
    with pytest.raises(fedskew.JobError, match=r"did not converge in 2 steps.*'age'"):
        fit_of(patients(), tmp_path)


def test_what_cannot_be_fitted_is_refused_with_the_remedy(tmp_path):
    numbers = sites_with(dealt(patients("linear")), tmp_path / "a", "linear")
    times = sites_with(dealt(patients("cox").assign(y=0)), tmp_path / "b", "cox")
    for sites, settings, message in (
        (numbers, {"columns": "age,weight"}, "'weight', which the task does not have"),
        (numbers, {"family": "cox"}, "takes linear or poisson"),
        (numbers, {"family": "poisson"}, "needs counts"),
        (times, {"by_site": True}, "already has its own baseline"),
        (times, {}, "same outcome"),
    ):
        with pytest.raises(fedskew.JobError, match=message):
            fitted(sites, **settings)


def test_a_cox_model_can_state_a_risk(tmp_path):
    frame = patients("cox", 900).assign(y=1)
    outcome = fitted(sites_with(dealt(frame), tmp_path, "cox"))
    risks = predicted(outcome, frame, tmp_path, at=8).risk
    for rows in (frame.age < 60, frame.age >= 60):
        assert risks[rows].mean() == pytest.approx((frame.days[rows] <= 8).mean(), abs=0.05)


@pytest.mark.parametrize(
    ("small", "reason"),
    [
        (lambda rows: rows[:12], "too few rows for 5 terms"),
        (lambda rows: rows.assign(ward=["b"] * 2 + ["a"] * 100), "in 'ward' it has a category"),
        (lambda rows: rows.assign(dose=[1] * 2 + [0] * 100), "in 'dose' it has a category"),
        (lambda rows: rows.assign(y=[1] * 2 + [0] * 100), "an outcome with fewer rows"),
    ],
)
def test_a_site_whose_rows_cannot_hide_sends_no_sums(small, reason, tmp_path):
    frames = dealt(patients())
    sites = sites_with(frames | {"site-0": small(frames.pop("site-0"))}, tmp_path)
    result = fitted(sites, HESSIANS).result
    assert reason in result.missing_reasons["site-0"]
    assert "No row of site-0 is in it" in result.warnings[0]
    assert list(result.by_client) == ["site-1", "site-2"]
    assert '"sums"' not in (sites[0].state / "audit.jsonl").read_text()


def test_a_site_sends_no_sums_until_it_allows_them(tmp_path):
    with pytest.raises(fedskew.JobError, match=r'allow = \["hessians"\]'):
        fitted(sites_with(dealt(patients()), tmp_path), Policy())


def lopsided(message, reply):
    sums = weights_in(reply.content["sums"])
    sums["hessian"][0, 1] += 5
    reply.content["sums"] = to_record(sums)
    return reply


@pytest.mark.parametrize(("change", "reason"), [(refusing, "withdrawn"), (lopsided, "symmetric")])
def test_a_site_lost_in_mid_fit_leaves_the_fit_of_the_others(change, reason, tmp_path):
    sites = sites_with(dealt(patients()), tmp_path)
    result = fitted(sites, mods={"site-0": [after_sums(2, change)]}).result
    assert reason in result.missing_reasons["site-0"]
    others = fitted(sites[1:]).result
    assert (result.coefficients, result.rows) == (others.coefficients, 198)
    assert result.model_sha256 == others.model_sha256
    with pytest.raises(fedskew.JobError, match="Only 2 of 3 clients can go on"):
        fitted(sites, mods={"site-0": [after_sums(2, change)]}, quorum=1)
