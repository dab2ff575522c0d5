"""`explain` on made-up sites, whose faults and differences are known."""

import json

import numpy as np
import pandas as pd
import pytest
from flwr.app import Error, Message

from fedskew_client.app import SiteApp
from fedskew_client.data import draft_task, find_shards
from fedskew_client.guard.policy import Policy
from fedskew_client.site import Site
from fedskew_server.jobs.explain.blocks import explanation_sections
from fedskew_server.jobs.explain.files import explanation_files
from fedskew_server.jobs.explain.spec import ExplainSpec
from fedskew_server.pages.blocks import Text
from tests.helpers import sites_from, wards, write_pictures
from tests.support import CPU, run_apps, run_in_memory, sites_of


def patients(seed, rows=300, age=60, smoking=1.5, level=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.normal(age, 10, rows).round(),
            "chol": rng.normal(220, 40, rows).round(),
            "smoker": np.where(rng.random(rows) < 0.25, "yes", "no"),
            "stage": rng.choice(["I", "II", "III"], rows, p=[0.5, 0.3, 0.2]),
        }
    )
    risk = (frame.age - 60) / 8 + smoking * (frame.smoker == "yes") + level
    return frame.assign(outcome=np.where(risk + rng.logistic(size=rows) > 0.5, "ill", "well"))


def hospitals(**changed):
    return {name: patients(seed) for seed, name in enumerate("abcd")} | changed


def explained(frames, folder, **roles):
    sites = sites_from(frames, folder, **roles or {"label": "outcome"})
    return run_in_memory(sites, ExplainSpec()).result


def found(result):
    return [(f.kind, f.column, f.clients, f.fault) for f in result.findings]


def sentences(result):
    blocks = [block for section in explanation_sections(result) for block in section.blocks]
    return [block.text for block in blocks if isinstance(block, Text)]


def test_alike_sites_get_no_finding_and_are_not_called_alike(tmp_path):
    result = explained(hospitals(), tmp_path)
    assert (result.findings, result.costs, result.fixes) == ([], [], {})
    assert sentences(result)[0].endswith("That does not show that the sites are alike.")


def swapped(column, a, b):
    return lambda frame: frame[column].replace({a: b, b: a})


FAULTS = {
    "mmol": ("units", "chol", lambda f: (f.chol / 38.67).round(2), {"factor": 38.67}),
    "months": ("units", "age", lambda f: f.age * 12, {"factor": 0.08333333}),
    "zeros": ("placeholder", "chol", lambda f: f.chol.mask(f.index < 60, 0), {"missing": [0]}),
    "nines": ("placeholder", "age", lambda f: f.age.mask(f.index < 20, 999), {"missing": [999]}),
    "column": ("recoded", "smoker", swapped("smoker", "no", "yes"), {"swap": ("no", "yes")}),
    "label": ("recoded", "outcome", swapped("outcome", "ill", "well"), {"swap": ("ill", "well")}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_its_fix_makes_the_next_explanation_clean(tmp_path, fault):
    kind, column, change, fix = FAULTS[fault]
    frame = patients(2).assign(**{column: change})
    sites = sites_from(hospitals(c=frame), tmp_path, label="outcome")
    result = run_in_memory(sites, ExplainSpec()).result
    assert found(result) == [(kind, column, ["c"], True)]
    assert result.fixes["c"][0].model_dump(exclude_defaults=True, exclude={"why", "column"}) == fix
    assert result.findings[0].text.startswith(f"{column} at c ")

    task, path = sites[2].shard.task, tmp_path / "sites/c.csv"
    sites[2] = Site("c", path, task, CPU, tmp_path / "c", fixes=result.fixes["c"])
    again = run_in_memory(sites, ExplainSpec()).result
    assert again.findings == []
    assert again.mended[0].startswith(f"c applies a fix to {column}: ")
    assert "fixes/c.toml" in explanation_files(again)  # Or saving it would lose the fix.


def test_a_swap_that_the_label_cannot_confirm_is_a_question_and_no_fault(tmp_path):
    frame = patients(2).assign(stage=swapped("stage", "I", "III"))
    result = explained(hospitals(c=frame), tmp_path)
    assert found(result) == [("shift", "stage", ["c"], False)]
    assert "too weak to tell whether they are swapped" in result.findings[0].text


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (patients(9, level=1.5), [("outcome_rate", "outcome")]),
        (patients(9, 1500, smoking=-0.2, level=0.4), [("relation", "smoker")]),
        (patients(9).assign(chol=lambda f: f.chol.mask(f.index < 200)), [("missing", "chol")]),
        (patients(9, age=72), [("shift", "age"), ("shift", "outcome")]),
    ],
)
def test_a_real_difference_has_its_kind_and_is_no_fault(tmp_path, frame, expected):
    result = explained(hospitals(e=frame), tmp_path)
    assert found(result) == [(kind, column, ["e"], False) for kind, column in expected]
    assert result.fixes == {}


def test_the_cost_tells_other_patients_from_another_relation(tmp_path):
    frames = {name: patients(seed, 2000) for seed, name in enumerate("abcd")}
    middling = patients(8, 8000).query("55 <= age <= 69").head(2000)
    rng = np.random.default_rng(0)
    noisy = patients(9, 2000).assign(
        outcome=lambda f: f.outcome.mask(rng.random(2000) < 0.4, rng.permutation(f.outcome))
    )
    for name, frame, low, high in (("mix", middling, 0.7, 1.3), ("noisy", noisy, -0.2, 0.2)):
        (cost,) = explained(frames | {name: frame}, tmp_path / name).costs
        assert cost.client == name
        assert cost.case_mix + cost.relation == pytest.approx(cost.here - cost.elsewhere)
        assert low < cost.case_mix / (cost.here - cost.elsewhere) < high


def test_a_small_count_is_withheld_in_the_table_and_in_the_pooled_figure(tmp_path):
    rare = patients(2).assign(smoker=["yes"] * 3 + ["no"] * 297)
    smoker = explained(hospitals(c=rare), tmp_path).columns["smoker"]
    assert smoker.by_client["c"].counts == smoker.pooled.counts == {"no": None, "yes": None}
    assert smoker.by_client["a"].counts == dict(patients(0).smoker.value_counts())


def test_survival_gets_curves_and_a_time_in_other_units_is_a_fault(tmp_path):
    frames = wards("survival")
    frames["ward-1"]["days"] *= 365.25
    result = explained(frames, tmp_path, label="died", time="days")
    assert found(result) == [("units", "days", ["ward-1"], True)]
    assert result.survival.by_client.keys() == frames.keys()


def test_images_are_compared_by_size_and_look(tmp_path):
    for site, side in (("a", 16), ("b", 16), ("c", 24)):
        write_pictures(tmp_path / "sites" / site, ["red", "grey"], 20, ord(site), side)
    paths = find_shards(tmp_path / "sites")
    sites = sites_of(paths, tmp_path, draft_task(list(paths.values()))[0])
    result = run_in_memory(sites, ExplainSpec()).result
    assert ("shift", "image width", ["c"], False) in found(result)
    assert result.columns["image width"].by_client["c"].mean == 24
    assert result.columns["brightness"].by_client["a"].mean == pytest.approx(109, abs=2)
    assert not any(finding.fault for finding in result.findings)


def test_nothing_is_described_until_a_site_allows_it(tmp_path):
    sites = sites_from(hospitals(), tmp_path, label="outcome")
    allowed = {"a": ["all"], "b": ["all"], "c": ["profiles"], "d": []}
    apps = [SiteApp(site, policy=Policy(allow=allowed[site.name])) for site in sites]
    result = run_apps(apps, ExplainSpec(wait=0)).result
    assert list(result.clients) == ["a", "b", "c"]
    assert 'allow = ["profiles"]' in result.missing_reasons["d"]
    assert 'at c. To allow that, a site adds allow = ["residuals"]' in result.notes[0]


def run_with(mod, tmp_path, frames=None):
    sites = sites_from(frames or hospitals(), tmp_path, label="outcome")
    return run_in_memory(sites, ExplainSpec(), mods={"d": [mod]}).result


def test_a_profile_that_does_not_add_up_leaves_its_site_out(tmp_path):
    def inflating(message, context, call):
        reply = call(message, context)
        if message.metadata.message_type == "query.profile":
            body = json.loads(reply.content["body"]["json"])
            body["distributions"][2]["counts"][1] += 1000
            reply.content["body"]["json"] = json.dumps(body)
        return reply

    result = run_with(inflating, tmp_path)
    assert (list(result.clients), result.findings) == (["a", "b", "c"], [])


def test_a_site_lost_in_mid_fit_is_in_no_part_of_the_common_model(tmp_path):
    asked = []

    def failing(message, context, call):
        asked.append(message.metadata.message_type)
        if asked.count("query.gradient") > 2:
            return Message(Error(0, "the disk is gone"), reply_to=message)
        return call(message, context)

    frames = hospitals(a=patients(0, level=1.5))
    result = run_with(failing, tmp_path, frames)
    assert "could not be checked at d" in result.notes[0]
    del frames["d"]
    without = explained(frames, tmp_path / "without")
    lost, never = (r.findings[0].forest.by_client for r in (result, without))
    assert lost.keys() == never.keys()
    assert lost["a"] == pytest.approx(never["a"], rel=0.03)


def test_names_stay_text_in_the_spreadsheet(tmp_path):
    frames = {s: f.rename(columns={"age": "=1+1"}) for s, f in hospitals().items()}
    table = explanation_files(explained(frames, tmp_path))["table1.csv"]
    assert "'=1+1, mean (SD)" in table


def test_a_value_that_most_sites_withhold_does_not_set_the_one_that_names_it_apart(tmp_path):
    def vessels(threes):
        return [0] * (35 - threes) + [1] * 15 + [2] * 10 + [3] * threes + [None] * 240

    frames = {
        name: patients(seed).assign(vessels=vessels(9 if name == "a" else 4))
        for seed, name in enumerate("abcdef")
    }
    assert explained(frames, tmp_path).findings == []


def coded(column, code, rows):
    return lambda frame: frame[column].mask(frame.index.isin(rows), code)


def test_a_code_is_made_missing_before_its_column_is_converted(tmp_path):
    frame = patients(2).assign(chol=lambda f: (f.chol / 38.67).round(2))
    frame = frame.assign(chol=coded("chol", 99, range(30)))
    fixes = explained(hospitals(c=frame), tmp_path).fixes["c"]
    assert [(fix.missing, fix.factor) for fix in fixes] == [([99], 1), ([], 38.67)]


def test_far_off_codes_are_found_at_every_site_in_few_rows_and_side_by_side(tmp_path):
    both = patients(0).assign(chol=coded("chol", 998, range(30)))
    frames = {
        "a": both.assign(chol=coded("chol", 999, range(30, 60))),
        "b": patients(1).assign(chol=coded("chol", 9999, range(6))),
    }
    result = explained(frames, tmp_path)
    codes = {(f.clients[0], *f.fix.missing) for f in result.findings}
    assert codes == {("a", 998), ("a", 999), ("b", 9999)}
    assert all("lie between 1" in f.text and " and 99" not in f.text for f in result.findings)


def test_a_childrens_hospital_has_no_other_unit_of_age_but_may_of_cholesterol(tmp_path):
    frames = {
        name: frame.assign(pulse=np.random.default_rng(0).normal(75, 10, 300).round())
        for name, frame in hospitals(e=patients(9)).items()
    }
    frames["e"] = frames["e"].assign(
        age=lambda f: (f.age / 12).round(1),
        pulse=lambda f: f.pulse + 35,
        chol=lambda f: (f.chol / 38.67).round(2),
    )
    result = explained(frames, tmp_path)
    assert [f.column for f in result.findings if f.fault] == ["chol"]
    (age,) = (f for f in result.findings if (f.kind, f.column) == ("shift", "age"))
    assert "other patients" in age.text
    assert not any("e-05" in f.text for f in result.findings)  # A ratio's cap is no estimate.


def test_a_site_that_joined_late_has_no_other_unit_of_time(tmp_path):
    def followed(seed, longest):
        rng = np.random.default_rng(seed)
        death, end = rng.exponential(1500, 300), rng.uniform(0.1, 1, 300) * longest
        times = {"days": np.ceil(np.minimum(death, end)), "died": (death < end).astype(int)}
        return patients(seed).drop(columns="outcome").assign(**times)

    frames = {"a": followed(0, 900), "b": followed(1, 900), "c": followed(2, 64)}
    result = explained(frames, tmp_path, label="died", time="days")
    assert result.fixes == {}
    assert "length of follow-up" in next(f.text for f in result.findings if f.column == "days")


@pytest.mark.parametrize(
    ("column", "change", "advice"),
    [
        ("stage", lambda f: f.stage.replace("II", "two"), "c has two, and lacks II."),
        ("chol", coded("chol", 5555, range(60)), "of the values at c lie far from all the rest"),
        ("chol", 200, "Every value at c is 200."),
        ("stage", coded("stage", "9", range(40)), "c has 9, which few sites have."),
    ],
)
def test_an_oddity_without_a_fix_is_not_put_down_to_other_patients(
    tmp_path, column, change, advice
):
    result = explained(hospitals(c=patients(2).assign(**{column: change})), tmp_path)
    assert found(result) == [("shift", column, ["c"], False)]
    assert advice in result.findings[0].text


def test_labels_that_are_numbered_otherwise_get_a_warning(tmp_path):
    frames = {
        name: frame.assign(outcome=(frame.outcome == "ill") + int(name == "c"))
        for name, frame in hospitals().items()
    }
    assert "In outcome, c has 2, and lacks 0." in explained(frames, tmp_path).warnings[0]


def test_labels_swapped_in_half_of_all_rows_get_a_warning(tmp_path):
    mirror = patients(0, 600).assign(outcome=swapped("outcome", "ill", "well"))
    result = explained({"a": patients(0, 600), "b": mirror}, tmp_path)
    assert "outcome may be swapped" in result.warnings[0]


def test_a_property_of_a_site_is_not_taken_for_a_spelling(tmp_path):
    frames = {s: f.assign(kind="city" if s == "c" else "rural") for s, f in hospitals().items()}
    (finding,) = explained(frames, tmp_path).findings
    assert "lacks" not in finding.text
