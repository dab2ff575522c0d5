"""From the files that sites bring to one model."""

import json
import logging

import pytest

from fedskew_client.data import draft_task
from tests.helpers import COLOURS, run, train, write_pictures, write_tables

SAVERS = {
    "european": lambda frame, stem: frame.to_csv(f"{stem}.csv", index=False, sep=";", decimal=","),
    "xlsx": lambda frame, stem: frame.to_excel(f"{stem}.xlsx", index=False),
    "parquet": lambda frame, stem: frame.to_parquet(f"{stem}.parquet"),
    "reordered": lambda frame, stem: frame.iloc[:, ::-1].to_csv(f"{stem}.csv", index=False),
}


@pytest.fixture(scope="module")
def plain(clinics, tmp_path_factory):
    return train(write_tables(clinics, tmp_path_factory.mktemp("plain") / "csv"), "outcome")[0]


@pytest.mark.parametrize("form", SAVERS)
def test_a_table_gives_one_model_however_it_is_saved(form, clinics, plain, tmp_path):
    for name, frame in clinics.items():
        SAVERS[form](frame, tmp_path / name)
    assert train(tmp_path, "outcome")[0].model_sha256 == plain.model_sha256


def test_sites_may_each_save_it_their_own_way(clinics, plain, tmp_path):
    for (name, frame), form in zip(clinics.items(), ["reordered", "xlsx", "european"], strict=True):
        SAVERS[form](frame, tmp_path / name)
    result, _ = train(tmp_path, "outcome")
    assert (result.model_sha256, result.missing) == (plain.model_sha256, [])


def test_one_changed_cell_gives_another_model(clinics, plain, tmp_path):
    east = clinics["east"].copy()
    east.loc[0, "marker"] += 1
    result, _ = train(write_tables(clinics | {"east": east}, tmp_path / "csv"), "outcome")
    assert result.model_sha256 != plain.model_sha256


def test_image_folders_train_together_though_one_lacks_two_classes(tmp_path):
    sites = tmp_path / "sites"
    write_pictures(sites / "a", COLOURS, 12, seed=1)
    write_pictures(sites / "b", ["red", "grey"], 12, seed=2, side=20)
    write_pictures(sites / "c", COLOURS, 12, seed=3)
    result, model = train(sites, rounds=5, epochs=5)
    assert (list(result.by_client), result.missing) == (["a", "b", "c"], [])

    model.save(tmp_path / "model.safetensors")
    write_pictures(tmp_path / "new", COLOURS, 2, seed=4, side=40)
    answer = json.loads(run("predict", tmp_path, tmp_path / "new", "--json"))
    said = {row["input"]: row["prediction"] for row in answer["predictions"]}
    assert said == {f"{name}/{number}.png": name for name in COLOURS for number in range(2)}
    one = json.loads(run("predict", tmp_path, tmp_path / "new/green/1.png", "--json"))
    assert [row["prediction"] for row in one["predictions"]] == ["green"]


@pytest.mark.parametrize(
    ("column", "reason"),
    [("marker", "column 'marker'"), ("smoker", "column 'smoker'"), ("outcome", "a label")],
)
def test_a_site_that_does_not_fit_is_left_out_and_its_cell_stays_there(
    column, reason, clinics, tmp_path, caplog
):
    folder = write_tables(clinics, tmp_path / "sites")
    task, _ = draft_task(sorted(folder.iterdir()), "outcome")
    west = clinics["west"].astype(object)
    west.loc[5, column] = "Mrs Example"
    west.to_csv(folder / "west.csv", index=False)
    with caplog.at_level(logging.INFO):
        result, _ = train(folder, task=task)

    assert (list(result.by_client), result.missing) == (["east", "north"], ["west"])
    assert reason in result.missing_reasons["west"]
    at_site = [r.getMessage() for r in caplog.records if r.name.startswith("fedskew_client")]
    at_server = [r.getMessage() for r in caplog.records if r.name.startswith("fedskew_server")]
    assert any(f"row 7, column {column!r}" in line and "Mrs Example" in line for line in at_site)
    assert "example" not in " ".join([result.model_dump_json(), *at_server]).lower()
