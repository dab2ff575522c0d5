import csv
import json

import numpy as np
import pandas as pd
import pytest
import torch

import fedskew
from fedskew_client.data import draft_task, read_shard
from fedskew_common.base.errors import InputError
from fedskew_common.models.weights import SavedModel
from fedskew_common.task.schema import Reading, save_task
from fedskew_server.jobs.fit.spec import FitSpec
from tests.fedskew.test_export import assert_agrees
from tests.helpers import (
    ROLES,
    documented,
    run,
    sites_from,
    train,
    wards,
    write_pictures,
    write_tables,
)
from tests.support import run_in_memory

NEW = pd.DataFrame(
    {
        "smoker": ["never", "Still ", None],
        "dose": [0.5, None, 0.25],
        "marker": [255.5, 195, 260],
        "age": [50, 60, 70],
    },
    index=["a", "b", "c"],
)


@pytest.fixture(scope="module")
def trained(clinics, tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    result, model = train(write_tables(clinics, folder / "sites"), "outcome", rounds=4, epochs=5)
    model.save(folder / "trained/model.safetensors")
    (folder / "trained/train.json").write_text(result.model_dump_json())
    return folder / "trained"


def test_a_data_frame_gets_names_and_probabilities_under_its_own_index(trained):
    answer = fedskew.predict(trained, NEW)
    assert list(answer) == ["prediction", "p(ill)", "p(well)"]
    assert answer["prediction"].to_dict() == {"a": "ill", "b": "well", "c": "ill"}
    np.testing.assert_allclose(answer["p(ill)"] + answer["p(well)"], 1)
    # One row has no spread to scale by, so this holds only with the federation's scaling.
    alone = fedskew.predict(trained, NEW[1:2])
    assert alone.loc["b", "p(ill)"] == pytest.approx(answer.loc["b", "p(ill)"], abs=1e-6)


def test_a_row_without_values_keeps_its_place(trained):
    answer = fedskew.predict(trained, NEW.reindex(["a", "blank", "b"]))
    assert answer["prediction"][["a", "b"]].tolist() == ["ill", "well"]


def test_predictions_score_what_the_site_reported(trained):
    task = SavedModel.load(trained / "model.safetensors").card.task
    test = read_shard(trained.parent / "sites/west.csv", task).test
    chances = fedskew.predict(trained, test.x).iloc[:, 1:].to_numpy()
    reported = json.loads((trained / "train.json").read_text())["by_client"]["west"]
    loss = -np.log(chances[np.arange(len(test)), test.y]).mean()
    assert loss == pytest.approx(reported["loss"], rel=1e-4)


def test_the_command_gives_the_same_as_csv_and_as_json(trained, tmp_path):
    NEW.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    printed = run("predict", trained, tmp_path / "new.csv")
    out = tmp_path / "out.csv"
    answer = json.loads(run("predict", trained, tmp_path / "new.csv", "--out", out, "--json"))
    assert out.read_text("utf-8-sig") == printed
    table, expected = pd.read_csv(out), fedskew.predict(trained, NEW)
    assert table["input"].tolist() == ["row 2", "row 3", "row 4"]
    np.testing.assert_allclose(table["p(ill)"], expected["p(ill)"], atol=1e-6)
    assert answer["classes"] == ["ill", "well"]
    assert answer["predictions"][1] == {
        "input": "row 3",
        "prediction": "well",
        "probabilities": {name: expected.loc["b", f"p({name})"] for name in ("ill", "well")},
    }


def test_a_task_says_how_the_input_is_saved(trained, tmp_path):
    NEW.to_csv(tmp_path / "new.csv", index=False, header=False, encoding="utf-16")
    task, _ = draft_task([trained.parent / "sites/west.csv"], "outcome")
    reading = Reading(header=list(NEW), encoding="utf-16")
    save_task(task.model_copy(update={"reading": reading}), tmp_path / "task.toml")
    answer = fedskew.predict(trained, tmp_path / "new.csv", task=tmp_path / "task.toml")
    assert answer["prediction"].tolist() == ["ill", "well", "ill"]


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    write_pictures(tmp_path / "sites/a", ["red", "blue", "green"], 12)
    for old, new in (("red", "=1+1"), ("blue", "-1"), ("green", "süß;@x")):
        (tmp_path / "sites/a" / old).rename(tmp_path / "sites/a" / new)
    train(tmp_path / "sites", rounds=1, epochs=20)[1].save(tmp_path / "model.safetensors")
    run("predict", tmp_path, tmp_path / "sites/a", "--out", tmp_path / "out.csv")
    text = (tmp_path / "out.csv").read_text("utf-8")
    assert text.startswith("\ufeff")
    assert '"süß;@x"' in text
    said = {row[0]: row[1] for row in csv.reader(text.splitlines()[1:]) if "/0.png" in row[0]}
    assert said == {"'=1+1/0.png": "'=1+1", "'-1/0.png": "-1", "süß;@x/0.png": "süß;@x"}


def test_the_documented_torch_lines_agree_with_predict(trained, monkeypatch):
    monkeypatch.chdir(trained.parent)
    x = np.array([[50, np.nan, 225, 0, 1, 0]], dtype=np.float32)
    names = {"x": torch.tensor(x)}
    exec(documented("models.md", "python", "With plain torch")[2], names)
    row = pd.DataFrame({"age": [50], "dose": [None], "marker": [225], "smoker": ["once"]})
    ours = fedskew.predict(trained, row).iloc[0, 1:].to_numpy(float)
    np.testing.assert_allclose(names["probabilities"][0].detach(), ours, atol=1e-5)


def test_predicting_leaves_the_callers_random_numbers_alone(trained):
    before = torch.get_rng_state()
    fedskew.predict(trained, NEW)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (NEW.drop(columns="age"), "no column 'age'"),
        (NEW[:0], "no rows"),
        (np.zeros((2, 4)), r"needs \(6,\)"),
        (np.zeros((0, 6)), "no rows"),
        ("absent.csv", "does not exist"),
    ],
)
def test_input_that_does_not_fit_is_named(data, message, trained):
    with pytest.raises(InputError, match=message):
        fedskew.predict(trained, data)


def test_an_unknown_category_is_named_and_counts_as_missing(trained, caplog):
    answer = fedskew.predict(trained, NEW.assign(smoker="pipe"))
    assert "'smoker', 3 values count as missing: not among its categories. It has" in caplog.text
    blank = fedskew.predict(trained, NEW.assign(smoker=None))
    assert answer["p(ill)"].tolist() == blank["p(ill)"].tolist()


def test_doubtful_rows_are_flagged_under_their_own_ids(trained, tmp_path):
    (tmp_path / "new.csv").write_text(
        "patient,age,dose,marker,smoker\n"
        "007,50,0.5,255,never\n"
        "=A1,550,0.5,255,never\n"
        ",,,,\n"
        "NA,,,,\n"
        "1e5,50,,,\n"
        ",50,0.5,255,pipe\n"
        "last,50,,,never\n"
    )
    printed = run("predict", trained, tmp_path / "new.csv", "--id", "patient")
    flags = {row["patient"]: row["flag"] for row in csv.DictReader(printed.splitlines())}
    assert flags.pop("'=A1").startswith("age is 550, far from training's mean of ")
    assert flags == {
        "007": "",
        "NA": "every column is blank",
        "1e5": "3 of the 4 columns are blank",
        "": "smoker counts as missing: 'pipe' is not among its categories",
        "last": "",
    }
    answer = json.loads(run("predict", trained, tmp_path / "new.csv", "--id", "patient", "--json"))
    assert [row["id"] for row in answer["predictions"]] == ["007", "=A1", "NA", "1e5", "", "last"]


def test_a_column_with_no_value_is_named(trained, caplog):
    fedskew.predict(trained, NEW)
    assert not caplog.text
    fedskew.predict(trained, NEW.assign(age=None))
    assert "No row has a value under 'age', which" in caplog.text


def test_a_task_can_add_a_mark_for_no_value(trained):
    task = SavedModel.load(trained / "model.safetensors").card.task
    marked = task.model_copy(update={"missing": ["not done"]})
    answer = fedskew.predict(trained, NEW.assign(dose="not done"), task=marked)
    assert answer.equals(fedskew.predict(trained, NEW.assign(dose=None)))


def test_a_fitted_cox_model_gives_the_true_risk_by_a_time(tmp_path):
    sites = sites_from(wards("survival", [2000] * 3), tmp_path, **ROLES["survival"])
    model = run_in_memory(sites, FitSpec()).models["model"]
    new = pd.DataFrame({"marker": [170, 200, 230], "smoker": "no"})
    for time in (10, 30):
        truth = 1 - np.exp(-time / 20 * np.exp(1.5 * np.array([-1, 0, 1])))
        risk = assert_agrees(model, new, tmp_path, at=time)["risk"]
        np.testing.assert_allclose(risk, truth, atol=0.04)
    for time, message in ((1000, "too few rows were followed"), (0, "above 0")):
        with pytest.raises(InputError, match=message):
            fedskew.predict(tmp_path, new, at=time)


@pytest.mark.parametrize(
    ("option", "message"),
    [({"at": 3}, "is for survival"), ({"id": "no"}, "no column 'no'"), ({"id": "p(ill)"}, "own")],
)
def test_an_option_that_does_not_fit_is_named(option, message, trained):
    with pytest.raises(InputError, match=message):
        fedskew.predict(trained, NEW, **option)


def test_a_file_that_is_no_model_is_named(trained, tmp_path):
    saved = SavedModel.load(trained / "model.safetensors")
    SavedModel(saved.weights, None).save(tmp_path / "bare")
    SavedModel(saved.weights, saved.card.model_copy(update={"model": "mine"})).save(
        tmp_path / "own"
    )
    SavedModel({"1.bias": saved.weights["1.bias"]}, saved.card).save(tmp_path / "part")
    torch.save({}, tmp_path / "pickle")
    for name, message in {
        "absent": "There is no model",
        "bare": "weights but no task",
        "own": "no model 'mine'.*FEDSKEW_MODELS",
        "part": "does not fit the model 'mlp'",
        "pickle": "never loaded",
    }.items():
        with pytest.raises(InputError, match=message):
            fedskew.predict(tmp_path / name, NEW)


def test_the_command_replaces_no_file_unasked(trained, tmp_path):
    path = tmp_path / "new.csv"
    NEW.to_csv(path, index=False)
    before = path.read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        run("predict", trained, path, "--out", path)
    assert path.read_bytes() == before
