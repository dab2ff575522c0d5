"""Secure jobs give what plain ones do, and the server has nothing of one site's sums."""

import json

import numpy as np
import pandas as pd
import pytest
from flwr.app import Error, Message

from fedskew_client.app import SiteApp
from fedskew_client.guard.ledger import read_record
from fedskew_client.guard.masker import fingerprint
from fedskew_client.guard.policy import Policy
from fedskew_common.base.errors import InputError, JobError
from fedskew_common.queries.base import FAILED
from fedskew_server.federation.calls import BelowQuorum
from fedskew_server.federation.enrolment import enrol
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.patience import Patience
from fedskew_server.federation.secure import Secure, Seen
from fedskew_server.grid.fleet import FlowerFleet
from fedskew_server.grid.memory import MemoryGrid
from fedskew_server.jobs.explain.spec import ExplainSpec
from fedskew_server.jobs.fit.spec import FitSpec
from fedskew_server.jobs.recommend.spec import RecommendSpec
from fedskew_server.jobs.registry import check_spec, find_kind
from fedskew_server.jobs.train.spec import TrainSpec
from tests.client.guard.asking import audited
from tests.helpers import ROLES, sites_from, wards
from tests.support import resumed_after, run_apps, run_in_memory, sites_of, write_blobs

PHASES = ["query.offer", "upload", "query.confirm", "query.unmask"]


@pytest.fixture
def blobs(tmp_path):
    return sites_of(write_blobs(tmp_path / "shards", clients=6, classes=2), tmp_path)


@pytest.fixture
def survivors(tmp_path):
    return sites_from(wards("survival"), tmp_path, **ROLES["survival"])


def both(sites, kind, **settings):
    return [run_in_memory(sites, kind(wait=0, secure=s, **settings)) for s in (False, True)]


def secure(sites, spec, policies={}, mods={}, **how):  # noqa: B006
    apps = [
        SiteApp(site, mods.get(at, ()), Policy(**{"allow": ["all"]} | policies.get(at, {})))
        for at, site in enumerate(sites)
    ]
    return run_apps(apps, spec.model_copy(update={"secure": True, "wait": 0}), **how).result


def failing_from(message_type, nth=1):
    seen = []

    def mod(message, context, call_next):
        seen.append(message.metadata.message_type)
        if seen.count(message_type) >= nth:
            return Message(Error(FAILED, "it is gone"), reply_to=message)
        return call_next(message, context)

    return mod


def assert_close(plain, masked, tolerance):
    assert plain.models.keys() == masked.models.keys()
    for key, model in plain.models.items():
        for name, array in model.weights.items():
            np.testing.assert_allclose(masked.models[key].weights[name], array, atol=tolerance)


@pytest.mark.parametrize("gone", [3, 4])
@pytest.mark.parametrize("phase", PHASES)
def test_the_sum_is_exactly_that_of_the_sites_that_count(tmp_path, phase, gone):
    sites = sites_of(write_blobs(tmp_path / "shards", clients=10, rows=30), tmp_path)
    step = "query.labels" if phase == "upload" else phase
    apps = [
        SiteApp(site, [failing_from(step)] * (at in [0, 4, 9, 5][:gone]), Policy(allow=["all"]))
        for at, site in enumerate(sites)
    ]
    federation = Federation(FlowerFleet(MemoryGrid(apps)), Patience())
    federation.secure = Secure("job", Seen())
    roster = enrol(federation, "train")
    if gone == 4:
        with pytest.raises(BelowQuorum, match="Only 6 of 10 clients can take part, and 7 must"):
            federation.sum(roster.label_calls(roster.sites))
        opened = [any(e["request"] == "query.unmask" for e in audited(s)) for s in sites]
        assert any(opened) == (phase == "query.unmask")
        return
    total = federation.sum(roster.label_calls(roster.sites)).total()
    uploaded = PHASES.index(phase) > 1
    counted = [site for at, site in enumerate(sites) if uploaded or at not in (0, 4, 9)]
    labels = np.concatenate([site.shard.train.y for site in counted])
    assert total["total"].tolist() == np.bincount(labels).tolist()
    assert federation.secure.seen.fewest_sites == len(counted)


def test_a_secure_fit_is_the_plain_one(survivors):
    plain, masked = both(survivors, FitSpec, standard_errors="robust")
    for term, found in plain.result.coefficients.items():
        assert dict(masked.result.coefficients[term]) == pytest.approx(dict(found), rel=1e-9)
    said = masked.result.secure
    assert "the loss, gradient and Hessian" in said.masked and said.fewest_sites == 4
    assert "blank cell" in " ".join(said.site_by_site)
    assert find_kind("fit").sections(masked.result)[-1].title == "What the server saw"
    assert "secure" not in plain.result.model_dump()


@pytest.mark.slow
def test_secure_trees_and_their_pooled_curves_are_the_plain_ones(blobs):
    plain, masked = both(blobs[:3], TrainSpec, model="trees", rounds=2)
    assert masked.result.model_sha256 == plain.result.model_sha256
    np.testing.assert_allclose(masked.result.curves.roc, plain.result.curves.roc, atol=1e-4)
    assert masked.result.pooled_auroc == pytest.approx(plain.result.pooled_auroc, abs=1e-9)
    assert masked.result.baseline == plain.result.baseline
    assert not any('"cells"' in json.dumps(entry) for entry in _of_secure_job(blobs[0]))


@pytest.mark.slow
def test_secure_trees_go_on_without_a_site_that_allows_none(tmp_path):
    sites = sites_from(wards("number"), tmp_path, **ROLES["number"])
    result = secure(sites, TrainSpec(model="trees", rounds=1), {1: {"allow": []}})
    assert "does not allow" in result.missing_reasons["ward-1"]
    assert result.secure.fewest_sites == 3 and len(result.by_client) == 4


def test_a_secure_explanation_has_the_pooled_columns_and_compares_nothing(tmp_path):
    frames = wards("number")
    frames["ward-0"].loc[:1, "smoker"] = "once"  # Too few to be counted.
    frames["ward-1"].loc[:19, "marker"] = np.nan
    sites = sites_from(frames, tmp_path, **ROLES["number"])
    plain, masked = (outcome.result for outcome in both(sites, ExplainSpec))
    for name, column in plain.columns.items():
        found, wanted = (
            pd.json_normalize(c.pooled.model_dump()).iloc[0] for c in (masked.columns[name], column)
        )
        assert dict(found.drop("about.quartiles")) == pytest.approx(
            dict(wanted.drop("about.quartiles"))
        )
    stay = pd.concat(frames.values()).stay
    assert masked.columns["stay"].pooled.mean == pytest.approx(stay.mean())
    quartiles = masked.columns["stay"].pooled.about.quartiles
    assert quartiles == pytest.approx(
        stay.quantile([0.25, 0.5, 0.75]).tolist(), abs=stay.std() / 20
    )
    assert masked.columns["smoker"].pooled.counts["once"] is None
    assert "cannot tell" in find_kind("explain").sections(masked)[0].blocks[0].text
    assert list(find_kind("explain").files(masked)) == ["table1.csv"]
    assert "distributions" not in json.dumps(_of_secure_job(sites[0]))


def _of_secure_job(site):
    entries = audited(site)
    return entries[max(at for at, e in enumerate(entries) if e["request"] == "query.identify") :]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"fraction": 0.5},
        {"strategy": "fedadam"},
        {"strategy": "scaffold", "fraction": 0.7},
        {"strategy": "fednova", "momentum": 0.9},
        {"strategy": "local"},
        {
            "strategy": "clustered",
            "params": {"groups": "client-00,client-02,client-04;client-01,client-03,client-05"},
        },
    ],
    ids=str,
)
def test_secure_training_is_the_plain_one(blobs, settings):
    plain, masked = both(blobs, TrainSpec, rounds=2, epochs=2, **settings)
    assert_close(plain, masked, 1e-4)
    assert masked.result.accuracy == plain.result.accuracy
    assert not masked.result.missing


@pytest.mark.slow
def test_a_survival_network_has_its_scaling_and_hazard_from_masked_sums(survivors):
    plain, masked = both(survivors, TrainSpec, rounds=2)
    assert_close(plain, masked, 1e-5)
    cards = [outcome.models["model"].card for outcome in (plain, masked)]
    assert cards[1].scaling.std == pytest.approx(cards[0].scaling.std, rel=1e-12)
    assert cards[1].hazard.cumulative == pytest.approx(cards[0].hazard.cumulative, rel=1e-4)
    for entry in _of_secure_job(survivors[0]):
        assert not any(map(entry["sent"].get, ("column_sums", "sums", "periods")))


@pytest.mark.slow
def test_a_resumed_job_gives_the_same_model_though_a_site_has_come_back(blobs, tmp_path):
    blobs, spec = blobs[:4], TrainSpec(rounds=2, epochs=1, secure=True, wait=0)
    whole = run_in_memory(blobs, spec).result
    resumed = resumed_after(2, blobs, spec, tmp_path / "checkpoint")
    assert (resumed.model_sha256, resumed.secure) == (whole.model_sha256, whole.secure)

    spec = TrainSpec(rounds=1, epochs=1, seed=1)
    without = secure(blobs, spec, mods={2: [failing_from("train")]})
    again = secure(blobs, spec)
    assert again.model_sha256 == without.model_sha256
    assert "have added this up without it" in again.missing_reasons["client-02"]


@pytest.mark.slow
def test_a_private_job_can_be_secure_and_a_repeat_under_new_masks_spends_nothing(tmp_path):
    sites = sites_of(write_blobs(tmp_path / "shards", rows=2000), tmp_path)
    demands = {at: {"secure": {}, "private": {"epsilon": 8}} for at in range(3)}
    first = secure(sites, TrainSpec(rounds=2, epsilon=8), demands)
    spent = read_record(sites[0].state)
    again = secure(sites, TrainSpec(rounds=2, epsilon=8), demands)
    assert (again.model_sha256, read_record(sites[0].state)) == (first.model_sha256, spent)
    assert first.accuracy > 0.8 and 7 < spent.epsilon <= 8 and not first.missing
    assert first.secure.masked[0].startswith("the noisy sums")
    sent = [set(e["arrays"]) for e in audited(sites[0]) if e["request"] in ("train", "query.noisy")]
    assert len(sent) > 4 and all(arrays - {"shares"} == {"masked"} for arrays in sent)


def test_a_fit_does_not_start_anew_without_a_site_that_was_in_its_sums(survivors):
    with pytest.raises(JobError, match=r"not in the sum now \(ward-1: it is gone\)"):
        secure(survivors, FitSpec(), mods={1: [failing_from("query.derivatives", 2)]})


@pytest.mark.slow
def test_policies_decide_who_is_in_a_sum(survivors):
    prints = [fingerprint(site.state) for site in survivors]
    pinning = {"secure": {"min_sites": 4, "peers": prints}}
    assert not secure(survivors, FitSpec(), {0: pinning}).missing
    with pytest.raises(JobError, match="regroup = true"):
        secure(survivors, FitSpec(validate="sites"), {0: pinning})
    for demand, reason in [
        ({"min_sites": 5}, "wants 5 sites in a sum, and this one has 4"),
        ({"peers": prints[:3]}, f"{prints[3]} is not among the peers"),
    ]:
        spec = FitSpec(columns="marker", keep_incomplete=True)
        assert reason in secure(survivors, spec, {0: {"secure": demand}}).missing_reasons["ward-0"]


@pytest.mark.slow
def test_a_secure_validation_says_that_it_shows_each_sites_part(survivors):
    plain, masked = both(survivors, FitSpec, validate="sites")
    for name, scores in plain.result.validation.by_client.items():
        assert masked.result.validation.by_client[name].c_index == pytest.approx(scores.c_index)
    assert "Masking protects little" in masked.result.warnings[-1]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"strategy": "fedmedian"}, "needs each site's own update"),
        ({"strategy": "hierarchical"}, "needs each site's own update"),
        ({"compression": "topk"}, "unpack each site's own update"),
    ],
)
def test_what_needs_each_update_is_refused(settings, reason):
    with pytest.raises(InputError, match=reason):
        check_spec(TrainSpec(secure=True, **settings))


def test_too_few_sites_are_refused(survivors):
    with pytest.raises(JobError, match="at least 3 sites"):
        secure(survivors[:2], FitSpec())


@pytest.mark.slow
def test_a_secure_recommendation_measures_the_same_and_races_without_the_median(tmp_path):
    paths = write_blobs(tmp_path / "shards", clients=6, rows=200)
    odd = dict(np.load(paths["client-03"]))
    np.savez(paths["client-03"], x=odd["x"], y=(odd["y"] + 1) % 3)
    plain, masked = (
        o.result for o in both(sites_of(paths, tmp_path), RecommendSpec, rounds=6, epochs=1)
    )
    assert masked.measurement.scores == plain.measurement.scores
    assert "exclude" in str([c.params for c in plain.candidates])
    assert all(c.strategy != "fedmedian" and "exclude" not in c.params for c in masked.candidates)
    assert "neither fedmedian" in masked.reason and masked.secure.sealed
