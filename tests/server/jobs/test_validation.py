"""`--validate sites`, and recalibration at a new site."""

import json

import numpy as np
import pytest
from scipy.special import expit, logit
from statsmodels.stats.meta_analysis import combine_effects

import fedskew
from benchmarks.fit import STROKE, fitted, real_frames
from fedskew_common.models.state import State
from fedskew_common.queries.introduction import FIRST_QUERIES
from fedskew_common.stats.random_effects import random_effects
from fedskew_common.task.schema import Task
from fedskew_common.task.scores import Scores
from fedskew_server.jobs.registry import check_spec
from fedskew_server.jobs.scoring.result import Interval
from fedskew_server.jobs.train.spec import TrainSpec
from fedskew_server.jobs.validation.protocol import folds_of
from fedskew_server.jobs.validation.summary import summarise
from tests.helpers import run, sites_from
from tests.server.jobs.test_fit import dealt, patients, predicted, refusing, sites_with
from tests.support import Interrupted, run_in_memory

TRAININGS = {
    "trees": {"model": "trees", "rounds": 3, "params": {"depth": 2, "patience": 0}},
    "network": {"model": "mlp", "rounds": 2, "epochs": 1},
}
RISKS = ("auroc", "observed", "expected", "calibration_intercept", "calibration_slope")


def made(kind, sites, family="logistic", **more):
    if kind == "fit":
        return fitted(sites, family=family if family == "poisson" else "auto", **more)
    how = {key: more.pop(key) for key in ("on_event", "checkpoint", "mods") if key in more}
    return run_in_memory(sites, TrainSpec(wait=0, **TRAININGS[kind], **more), **how)


@pytest.mark.slow
def test_the_stroke_model_ranks_well_everywhere_and_its_risks_are_off(test_data, tmp_path):
    sites = sites_from(real_frames(test_data, "stroke"), tmp_path, label="outcome")
    validation = fitted(sites, columns=STROKE, validate="sites").result.validation
    for name, (rows, *expected) in {
        "czechia": (466, 0.716, 0.554, 0.565, -0.06, 0.86),
        "italy": (3437, 0.776, 0.573, 0.662, -0.45, 1.16),
        "sweden": (630, 0.792, 0.417, 0.667, -1.21, 1.35),
        "uk": (6252, 0.756, 0.792, 0.611, 1.09, 0.91),
    }.items():
        site, digits = validation.by_client[name], (3, 3, 3, 2, 2)
        assert site.rows == rows
        assert [round(getattr(site, k), d) for k, d in zip(RISKS, digits, strict=True)] == expected
    assert validation.summary.verdict == "recalibrate"
    assert "sweden, and too low at uk" in validation.summary.text


@pytest.mark.parametrize(
    "kind", ["fit", *(pytest.param(kind, marks=pytest.mark.slow) for kind in TRAININGS)]
)
def test_the_left_out_site_has_no_part_in_its_model_and_a_stopped_job_goes_on(kind, tmp_path):
    frames = dealt(patients())
    frames["site-0"] = frames["site-0"].assign(age=frames["site-0"].age + 25)  # It moves scaling.
    sites, saved = sites_with(frames, tmp_path), []

    def keep(event):
        if event.checkpoint:
            event.checkpoint.save(path := tmp_path / f"checkpoint-{len(saved)}")
            saved.append(path)

    whole = made(kind, sites, validate="sites", on_event=keep).result
    risks = predicted(made(kind, sites[1:]), frames["site-0"], tmp_path)["p(1)"]
    site = whole.validation.by_client["site-0"]
    assert (site.rows, site.expected) == (102, pytest.approx(risks.mean(), abs=1e-6))
    again = made(kind, sites, validate="sites", checkpoint=State.load(saved[-3])).result
    assert (again.validation, again.model_sha256) == (whole.validation, whole.model_sha256)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "ranking"), [("linear", "correlation"), ("cox", "c_index"), ("multinomial", "kappa")]
)
def test_other_targets_are_validated_in_folds_and_a_tiny_site_is_named(family, ranking, tmp_path):
    frame = patients(family)
    frames = dealt(frame, frame.patient % 4) | {"tiny": frame[:3]}
    validation = fitted(sites_with(frames, tmp_path, family), validate="sites", folds=2)
    validation = validation.result.validation
    assert validation.summary.ranking == ranking and len(validation.folds) == 2
    assert validation.summary.scores[ranking].sites == 4
    assert validation.notes[0].startswith("tiny is not scored")


def test_a_shard_that_changes_between_folds_is_never_mixed_in(tmp_path):
    frames = dealt(patients())
    sites, checkpoint = sites_with(frames, tmp_path), tmp_path / "checkpoint"

    def stop(event):
        if event.text.startswith("Validated 1/3"):
            event.checkpoint.save(checkpoint)
            raise Interrupted

    with pytest.raises(Interrupted):
        fitted(sites, validate="sites", on_event=stop)
    frames["site-0"].assign(ward="a").to_csv(tmp_path / "rows/site-0.csv", index=False)
    sites[0].refresh()
    with pytest.raises(fedskew.JobError, match=r"stopped at site-1.*site-0.*has changed"):
        fitted(sites, validate="sites", checkpoint=State.load(checkpoint))


@pytest.mark.slow
def test_a_site_of_an_older_release_trains_and_is_left_out_of_the_validation(tmp_path):
    def old(message, context, call_next):
        known = message.metadata.message_type in FIRST_QUERIES
        return call_next(message, context) if known else refusing(message, None)

    sites = sites_with(dealt(patients()), tmp_path)
    result = made("network", sites, validate="sites", mods={"site-0": [old]}).result
    assert "site-0" in result.by_client
    assert list(result.validation.by_client) == ["site-1", "site-2"]
    assert "site-0, which must upgrade" in result.validation.notes[0]


def test_a_fold_that_goes_wrong_says_so(tmp_path):
    frame = patients()
    frame.loc[(frame.ward == "b") & (frame.patient % 3 > 0), "y"] = 0
    result = fitted(sites_with(dealt(frame), tmp_path), validate="sites").result
    assert result.warnings == []
    assert result.validation.notes[0].startswith("Without site-0, the job warned: Separation")


def test_folds_are_of_about_equal_rows():
    assert folds_of({"a": 90, "b": 50, "c": 40, "d": 5}, 2) == [["a", "d"], ["b", "c"]]


def test_a_strategy_with_a_model_for_each_site_cannot_be_validated():
    with pytest.raises(fedskew.InputError, match="one model that a new site could take"):
        check_spec(TrainSpec(strategy="local", validate="sites"))


@pytest.mark.parametrize(
    ("aurocs", "intercepts", "error", "verdict", "words"),
    [
        ([0.8] * 6, [0] * 6, 0.01, "travels", "The model travels"),
        ([0.8] * 6, [0] * 5 + [1], 0.01, "recalibrate", "too low at f"),
        ([0.8] * 5 + [0.3], [0] * 6, 0.01, "fails", "at f its AUROC is clearly worse than chance"),
        ([0.51] * 6, [0] * 6, 0.02, "undecided", "chance is 0.5"),
        ([0.8] * 6, [0] * 6, 0.04, "undecided", "calibration intercept and calibration slope is"),
        ([0.8] * 2, [0] * 2, 0.01, "undecided", "two sites are too few"),
    ],
)
def test_the_verdict(aurocs, intercepts, error, verdict, words):
    sites, intervals = {}, {}
    for name, auroc, intercept in zip("abcdef", aurocs, intercepts, strict=False):
        values = {"auroc": auroc, "calibration_intercept": intercept, "calibration_slope": 1}
        reach = {key: (2 if key == "auroc" else 15) * error for key in values}
        sites[name] = Scores(rows=1000, **values)
        intervals[name] = {
            k: Interval(estimate=v, low=v - reach[k], high=v + reach[k]) for k, v in values.items()
        }
    target = Task(kind="tensor", shape=[1], classes=["0", "1"]).labels
    summary = summarise(target, sites, intervals)
    assert summary.verdict == verdict and words in summary.text


def test_random_effects_are_statsmodels_and_foretell_a_new_site():
    rng, hits = np.random.default_rng(0), 0
    for _ in range(400):
        errors = rng.uniform(0.1, 0.4, 10)
        found = random_effects(values := rng.normal(rng.normal(1, 0.5, 10), errors), errors)
        hits += found.prediction[0] <= rng.normal(1, 0.5) <= found.prediction[1]
    assert 0.92 < hits / 400 < 0.98
    expected = combine_effects(values, errors**2, method_re="pm")
    assert (found.mean, found.tau**2, found.i_squared) == pytest.approx(
        (expected.mean_effect_re, expected.tau2, expected.i2), rel=1e-4
    )


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        ("fit", "logistic"),
        ("fit", "poisson"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (("fit", "multinomial"), ("trees", "linear"), ("network", "logistic"))
        ),
    ],
)
def test_a_new_site_sets_the_level_and_nothing_else(kind, family, tmp_path):
    more = {"by_site": True} if kind == "fit" else {}
    outcome = made(kind, sites_with(dealt(patients(family)), tmp_path, family), family, **more)
    new = patients(family, seed=1)
    new = new[(new.y > new.y.quantile(0.3)) | (new.index % 4 == 0)]
    new.to_csv(tmp_path / "new.csv", index=False)
    before = predicted(outcome, new, tmp_path)
    said = run("recalibrate", tmp_path, tmp_path / "new.csv", "--out", tmp_path / "own", "--json")
    assert json.loads(said)["rows"] == len(new)
    after = fedskew.predict(tmp_path / "own", new)
    column, truth = ("p(1)", new.y == 1) if "p(1)" in after else ("prediction", new.y)
    assert after[column].mean() == pytest.approx(truth.mean(), rel=1e-5)
    assert abs(before[column].mean() - truth.mean()) > 0.02 * truth.std()
    if family != "multinomial":
        link = {"logistic": logit, "poisson": np.log, "linear": np.array}[family]
        assert np.ptp(link(after[column]) - link(before[column])) < 1e-4


def test_a_new_site_sets_its_own_baseline_hazard(tmp_path):
    outcome = fitted(sites_with(dealt(patients("cox").assign(y=1)), tmp_path, "cox"))
    new = patients("cox", 900, seed=1).assign(y=1)
    new = new.assign(days=3 * new.days)
    new.to_csv(tmp_path / "new.csv", index=False)
    truth = (new.days <= 16).mean()
    assert predicted(outcome, new, tmp_path, at=16).risk.mean() > truth + 0.2
    fedskew.recalibrate(tmp_path, tmp_path / "new.csv", tmp_path / "own")
    after = fedskew.predict(tmp_path / "own", new, at=16)
    assert after.risk.mean() == pytest.approx(truth, abs=0.04)


def test_recalibration_says_what_it_cannot_do(tmp_path):
    new = patients(rows=900, seed=1)
    risks = predicted(fitted(sites_with(dealt(patients()), tmp_path)), new, tmp_path)["p(1)"]

    def recalibrated(rows, out="own"):
        rows.to_csv(tmp_path / "new.csv", index=False)
        return fedskew.recalibrate(tmp_path, tmp_path / "new.csv", tmp_path / out)

    for rows, out, message in (
        (new.assign(y=0), "own", "No row has the class '1'"),
        (new[:6], "own", "6 labelled rows"),
        (new, ".", "replace the model itself"),
    ):
        with pytest.raises(fedskew.InputError, match=message):
            recalibrated(rows, out)
    assert not (tmp_path / "own").exists()
    draws = np.random.default_rng(0).random(900)
    assert "may be no better" in recalibrated(new.assign(y=1 * (draws < risks))).warnings[0]
    steep = new.assign(y=1 * (draws < expit(3 * logit(risks))))
    assert "recalibration does not mend" in recalibrated(steep).warnings[-1]
