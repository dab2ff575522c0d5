"""Tables as people save them: each form gives the clean file's shard, or names the cause."""

import numpy as np
import pandas as pd
import pytest

from fedskew_client.data import draft_task, read_inputs, read_shard, sheets, tables
from fedskew_client.data.formats import delimited, grid
from fedskew_common.base.errors import ShardError, TaskMismatch
from fedskew_common.task.schema import Column, Reading, Task


def patients(rows=60):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 90, rows),
            "dose": rng.normal(0, 3, rows).round(3),
            "cost": rng.uniform(500, 9000, rows).round(2),
            "ward": rng.choice(["Süd", "east wing", "None"], rows),
            "smoker": rng.random(rows) < 0.5,
            "outcome": rng.choice(["well", "ill"], rows),
        }
    )
    frame.loc[[3, 17], "dose"] = np.nan
    frame.loc[5, "ward"] = np.nan
    return frame


def csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def untidy(frame):
    frame = frame.assign(outcome=" " + frame.outcome.str.upper(), ward=frame.ward + "\xa0 ")
    return frame.rename(columns=lambda name: f" {name.title()} ")


TEXT_FORMS = {
    "european": lambda f: csv(f, sep=";", decimal=","),
    "semicolons with points": lambda f: csv(f, sep=";"),
    "quoted decimal commas": lambda f: csv(f, decimal=","),
    "tabs": lambda f: csv(f, sep="\t"),
    "reordered": lambda f: csv(f[f.columns[::-1]]),
    "byte-order mark": lambda f: "\ufeff" + csv(f),
    "crlf": lambda f: csv(f).replace("\n", "\r\n"),
    "cr": lambda f: csv(f).replace("\n", "\r"),
    "blank rows": lambda f: "\n" + csv(f).replace("\n", "\n\n,,,,,\n", 9) + "\n \n",
    "title": lambda f: 'Ward report, May\n"by outcome,\nand age"\n\n' + csv(f),
    "padded title": lambda f: "outcome;;;;;\n;;;;;\n" + csv(f, sep=";", decimal=","),
    "sep line": lambda f: "sep=;\n" + csv(f, sep=";", decimal=","),
    "spaces and case": lambda f: csv(untidy(f)),
    "space after commas": lambda f: csv(f).replace(",", ", "),
    "trailing commas": lambda f: csv(f).replace("\n", ",\n"),
    "1.0": lambda f: csv(f.assign(age=f.age.astype(float))),
    "question marks": lambda f: csv(f, na_rep="?"),
    "NA": lambda f: csv(f, na_rep="NA"),
    "all quoted": lambda f: csv(f, quoting=1),
    "thousands": lambda f: csv(f.assign(cost=f.cost.map("{:,.2f}".format))),
    "european thousands": lambda f: (
        csv(f.assign(cost=f.cost.map("{:_.2f}".format)), sep=";")
        .replace(".", ",")
        .replace("_", ".")
    ),
    "pandas index": lambda f: f.to_csv(lineterminator="\n"),
}
TYPED_FORMS = {
    "plain.xlsx": lambda f, path: f.to_excel(path, index=False),
    "offset.XLSX": lambda f, path: untidy(f).to_excel(
        path, index=False, startrow=3, startcol=1, engine="openpyxl"
    ),
    "text numbers.xlsx": lambda f, path: f.assign(
        cost=f.cost.astype(str).str.replace(".", ",")
    ).to_excel(path, index=False),
    "plain.parquet": lambda f, path: f.to_parquet(path),
    "narrow.parquet": lambda f, path: f.astype(
        {"ward": "category", "dose": "float32", "age": "float64"}
    )[f.columns[::-1]].to_parquet(path),
}


def written(tmp_path, text, name="site.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.fixture
def clean(tmp_path):
    path = written(tmp_path, csv(patients()), "clean.csv")
    return read_shard(path, draft_task([path], "outcome")[0])


def assert_same(path, clean):
    for task in (clean.task, draft_task([path], "outcome")[0]):
        shard = read_shard(path, task)
        for part, expected in ((shard.train, clean.train), (shard.test, clean.test)):
            np.testing.assert_array_equal(part.x, expected.x)
            np.testing.assert_array_equal(part.y, expected.y)
        assert shard.sha256 == clean.sha256


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_forms_read_as_the_clean_file(tmp_path, clean, form):
    assert_same(written(tmp_path, TEXT_FORMS[form](patients())), clean)


@pytest.mark.parametrize("name", TYPED_FORMS)
def test_typed_forms_read_as_the_clean_file(tmp_path, clean, name):
    TYPED_FORMS[name](patients(), tmp_path / name)
    assert_same(tmp_path / name, clean)


def test_the_hash_follows_the_content(tmp_path, clean):
    frame = patients()
    frame.loc[0, "age"] += 1
    assert read_shard(written(tmp_path, csv(frame)), clean.task).sha256 != clean.sha256


TASK = Task(
    kind="table",
    label="y",
    classes=["0", "1"],
    columns=[Column(name="c", type="category", categories=["a", "2"]), Column(name="n")],
)


def test_features_are_numbers_then_one_hot_categories(tmp_path):
    path = written(tmp_path, "y,c,n\n1.0,A,.5\n0,2.0,?\n\n1,,-1e2\n")
    rows, names = read_inputs(path, TASK)
    np.testing.assert_array_equal(rows, [[0.5, 1, 0], [np.nan, 0, 1], [-100, 0, 0]])
    assert names == ["row 2", "row 3", "row 5"]
    shard = read_shard(path, TASK)
    assert sorted([*shard.train.y, *shard.test.y]) == [0, 1, 1]
    assert shard.missing == {"n": 1, "c": 1}


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("1,a,secret", "row 5, column 'n': 'secret' is not a number"),
        ("1,secret,1", "row 5, column 'c': 'secret' is not one of its categories"),
        ("secret,a,1", "row 5, column 'y': 'secret' is not one of the task's classes"),
        ("1,a,1e99", "row 5, column 'n': '1e99' is too large"),
        ("1,a,1,secret", "row 5 has 4 cells"),
        ("1,secret", "row 5 has 2 cells"),
        ("0|1,a,1", "Multi-label"),
        ('1,a,"1,234"', "row 5, column 'n': '1,234' may be a decimal or thousands"),
    ],
)
def test_the_site_hears_row_and_column_and_the_server_no_cell(tmp_path, row, said):
    with pytest.raises(ShardError) as caught:
        read_shard(written(tmp_path, f"Title\ny,c,n\n0,a,1\n\n{row}\n0,a,2\n"), TASK)
    assert said in str(caught.value)
    assert isinstance(caught.value, TaskMismatch) == ("cells" not in said)
    assert not any(word in caught.value.public for word in ("secret", "234", "1e99", "site.csv"))


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "y,c,n\n", "no rows"),
        ("a.csv", "y,c\n0,a\n1,a\n", "no column 'n'"),
        ("a.csv", "0,a,1\n1,a,2\n", "--header"),
        ("a.csv", "y,c,n,N\n0,a,1,1\n", "two columns named"),
        ("a.csv", "y,c,n\n0,a,1\n", "fewer than two"),
        ("a.csv", "y,c,n\n,a,1\n", "no value under 'y'"),
        ("a.csv", 'y,c,n\n0,a,1\n0,a,"1\n', "cannot be read as a table"),
        ("a.xlsx", "y,c,n", "not an xlsx workbook"),
        ("a.parquet", "y,c,n", "cannot be read as a table"),
        ("a.xls", "y,c,n", "Save it as .csv"),
    ],
)
def test_broken_tables_name_the_cause(tmp_path, name, text, said):
    with pytest.raises(ShardError, match=said):
        read_shard(written(tmp_path, text, name), TASK)


def test_a_table_needs_a_task(tmp_path):
    with pytest.raises(ShardError, match="fedskew task"):
        read_shard(written(tmp_path, "y,n\n0,1\n"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_a_setting(tmp_path, clean, encoding):
    path = written(tmp_path, csv(patients()), encoding=encoding)
    with pytest.raises(ShardError, match="encoding"):
        read_shard(path, clean.task)
    task = clean.task.model_copy(update={"reading": Reading(encoding=encoding)})
    assert read_shard(path, task).sha256 == clean.sha256
    assert task.shared() == clean.task.shared()


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.234), (",", 1234)])
def test_an_unclear_decimal_mark_is_a_setting(tmp_path, decimal, value):
    path = written(tmp_path, "c;n\na;1.234\n")
    with pytest.raises(ShardError, match="--decimal"):
        read_inputs(path, TASK)
    task = TASK.model_copy(update={"reading": Reading(decimal=decimal)})
    assert read_inputs(path, task)[0][0, 0] == np.float32(value)


def test_another_sites_decimal_setting_does_not_overrule_the_cells(tmp_path, clean):
    task = clean.task.model_copy(update={"reading": Reading(decimal=",")})
    assert read_shard(tmp_path / "clean.csv", task).sha256 == clean.sha256


def test_one_task_serves_files_with_and_without_a_header(tmp_path, clean):
    frame = patients()
    task = clean.task.model_copy(update={"reading": Reading(header=list(frame))})
    for text in (csv(frame, header=False), csv(frame[frame.columns[::-1]])):
        assert read_shard(written(tmp_path, text, "a.data"), task).sha256 == clean.sha256
    with pytest.raises(ShardError, match="has 5 columns"):
        read_shard(written(tmp_path, csv(frame.iloc[:, 1:], header=False)), task)


def test_a_sheet_is_chosen_by_name(tmp_path, clean):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"notes": ["see data"]}).to_excel(book, sheet_name="notes")
        patients().to_excel(book, sheet_name="data", index=False)
    with pytest.raises(ShardError, match="--sheet"):
        read_shard(tmp_path / "a.xlsx", clean.task)
    task = clean.task.model_copy(update={"reading": Reading(sheet="data")})
    assert read_shard(tmp_path / "a.xlsx", task).sha256 == clean.sha256


def test_unlabelled_rows_and_unknown_columns_are_reported(tmp_path):
    shard = read_shard(written(tmp_path, "y,c,n,z\n0,a,1,1\nNA,a,1,1\n1,a,2,1\n"), TASK)
    assert len(shard.train) + len(shard.test) == 2
    assert "from row 3" in shard.warnings[0]
    assert "'z'" in shard.warnings[1]


def test_a_patient_stays_on_one_side(tmp_path):
    frame = patients().assign(age=np.arange(60) // 5, patient=[f"p{n // 5}" for n in range(60)])
    path = written(tmp_path, csv(frame))
    shard = read_shard(path, draft_task([path], "outcome", "patient")[0])
    assert not set(shard.train.x[:, 0]) & set(shard.test.x[:, 0])
    assert np.unique(shard.test.groups, return_counts=True)[1].tolist() == [5, 5, 5]


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (grid, "MAX_ROWS"),
        (delimited, "MAX_COLUMNS"),
        (sheets, "MAX_TABLE_BYTES"),
        (tables, "MAX_ARRAY_BYTES"),
    ],
)
def test_limits_are_enforced(tmp_path, clean, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(ShardError, match="more than 5"):
        read_shard(tmp_path / "clean.csv", clean.task)


def test_the_raw_heart_disease_files_need_no_preparation(test_data):
    paths = sorted((test_data / "heart-disease").glob("*.data"))
    names = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
    task, _ = draft_task(
        paths,
        "num",
        categories=["cp", "thal"],
        aliases={"healthy": ["0"], "disease": ["1", "2", "3", "4"]},
        reading=Reading(header=names.split(",")),
    )
    assert task.input_shape == (11 + 4 + 3,)
    for path, rows in zip(paths, [303, 294, 123, 200], strict=True):
        shard, raw = read_shard(path, task), path.read_text()
        assert len(shard.train) + len(shard.test) == rows
        assert sum(shard.missing.values()) == raw.count("?")
        ill = sum(not line.rstrip().endswith(",0") for line in raw.splitlines())
        assert shard.train.y.sum() + shard.test.y.sum() == ill
