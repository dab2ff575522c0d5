"""Tables from other programs: each gives the clean file's shard, or names the cause."""

import gzip
import re
import uuid
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from fedskew_client.data import draft_task, features, find_shards, read_inputs, read_shard
from fedskew_client.data.formats import delimited
from fedskew_common.base.errors import ShardError
from fedskew_common.task.schema import Column, Task
from fedskew_server.jobs.train.spec import TrainSpec
from tests.client.data.test_tables import assert_same, clean, csv, patients, written  # noqa: F401
from tests.support import run_in_memory, sites_of

NUMBER = Task(kind="table", label="y", classes=["0", "1"], columns=[Column(name="n")])


def r_table(frame, separator):
    quoted = frame.set_axis([str(row + 1) for row in range(len(frame))])
    text = quoted.to_csv(sep=separator, quoting=2, index_label=False, na_rep="NA")
    return text.replace('"NA"', "NA")


def worded(frame):
    return frame.assign(smoker=frame.smoker.astype(str))


def labelled_stata(frame, path):
    coded = worded(frame).assign(outcome=(frame.outcome == "ill").astype("int8"))
    coded.fillna({"ward": ""}).to_stata(
        path, write_index=False, version=118, value_labels={"outcome": {0: "well", 1: "ill"}}
    )


def spark(frame, path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    for number, part in enumerate((frame[:25], frame[25:])):
        part.to_parquet(path / f"part-{number}.snappy.parquet", index=False)


def with_uuids(frame, path):
    ids = pa.array([uuid.UUID(int=2**127 + row).bytes for row in range(len(frame))], pa.uuid())
    pq.write_table(pa.Table.from_pandas(frame).append_column("key", ids), path)


def rewritten(frame, path, *changes):
    frame.to_excel(path, index=False)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in changes:
        assert any(re.search(old, text) for text in parts.values())
        parts = {name: re.sub(old, new, text) for name, text in parts.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)


STRICT = [
    (f"schemas.openxmlformats.org/{part}/2006/{kind}", f"purl.oclc.org/ooxml/{part}/{kind}")
    for part, kind in (("spreadsheetml", "main"), ("officeDocument", "relationships"))
]
FORMS = {
    "site.csv.gz": lambda f, path: f.to_csv(path, index=False),
    "site.tsv.bz2": lambda f, path: f.to_csv(path, index=False, sep="\t"),
    "site.csv.xz": lambda f, path: f.to_csv(path, index=False),
    "site.dta": labelled_stata,
    "site.sav": lambda f, path: pyreadstat.write_sav(worded(f), path),
    "site.xpt": lambda f, path: pyreadstat.write_xport(worded(f), path),
    "site.parquet": spark,
    "site": spark,
    "site.pq": with_uuids,
    "r tabs.tsv": lambda f, path: path.write_text(r_table(f, "\t")),
    "r commas.csv": lambda f, path: path.write_text(r_table(f, ",")),
    "r spaces.data": lambda f, path: path.write_text(r_table(f, " ")),
    "sas.csv": lambda f, path: path.write_text(csv(f, na_rep=".")),
    "stata.csv": lambda f, path: path.write_text(csv(f, na_rep=".b")),
    "long cell.csv": lambda f, path: path.write_text(csv(f.assign(a=["x" * 200_000] + [""] * 59))),
    "redcap.csv": lambda f, path: path.write_text(
        csv(f.assign(a=1, b=2).rename(columns={"a": "Complete?", "b": "Complete?"}))
    ),
    "saved twice.csv": lambda f, path: path.write_text(
        csv(f.assign(**{"Unnamed: 0": range(500, 80, -7), "X": range(3, 183, 3)}))
    ),
    "reset.csv": lambda f, path: path.write_text(csv(f.assign(index=[*range(0, 90, 3)] * 2))),
    "index.parquet": lambda f, path: f.set_axis(pd.Index(f.age * 7, name="case")).to_parquet(path),
    "strict.xlsx": lambda f, path: rewritten(f, path, *STRICT),
    "empty fill.xlsx": lambda f, path: rewritten(f, path, ("<fill>.*?</fill>", "<fill/>")),
}


@pytest.mark.parametrize("name", FORMS)
def test_other_programs_files_read_as_the_clean_file(tmp_path, clean, name):  # noqa: F811
    (folder := tmp_path / "sites").mkdir()
    FORMS[name](patients(), folder / name)
    assert find_shards(folder) == {name.partition(".")[0]: folder / name}
    assert_same(folder / name, clean)


def test_whatever_is_left_out_of_a_folder_is_named(tmp_path, caplog):
    for name in ("a.csv", "b.rds", "c.txt", "d.csv.zip", "task.toml", "README", ".hidden"):
        (tmp_path / name).touch()
    (tmp_path / "e").mkdir()
    assert list(find_shards(tmp_path)) == ["a"]
    named = [re.match("'(.*)' is left out", message)[1] for message in caplog.messages]
    assert named == ["b.rds", "c.txt", "d.csv.zip", "e"]


def test_an_unquoted_decimal_comma_is_not_taken_for_row_names(tmp_path):
    with pytest.raises(ShardError, match="row 2 has 3 cells"):
        read_inputs(written(tmp_path, "n,y\n1,5,0\n2,5,1\n"), NUMBER)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.xz", "a.dta", "a.sav", "a.sas7bdat"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(csv(patients()).encode())[:200])
    with pytest.raises(ShardError, match=f"{name} cannot be read"):
        read_shard(tmp_path / name, NUMBER)


def test_the_limit_on_size_holds_for_what_a_compressed_file_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_TABLE_BYTES", 10_000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"y,n\n" + b"0,1\n" * 5_000))
    with pytest.raises(ShardError, match="more than 10,000 characters"):
        read_shard(tmp_path / "a.csv.gz", NUMBER)


def workbook(tmp_path, cells, **others):
    book = openpyxl.Workbook()
    for row in [("y", "n"), *((0, cell) for cell in cells)]:
        book.active.append(row)
    for place, value in others.items():
        book.active[place] = value
    book.save(tmp_path / "a.xlsx")
    return tmp_path / "a.xlsx"


def values(path, task=NUMBER):
    return read_inputs(path, task)[0][:, 0].tolist()


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (["1.234", "2.345,5"], [1234, 2345.5]),
        (["1,234", "2,345.5"], [1234, 2345.5]),
        (["1,250", "2,5"], [1.25, 2.5]),
    ],
)
def test_the_same_cells_give_the_same_numbers_in_every_format(tmp_path, cells, meant):
    frame = pd.DataFrame({"y": 0, "n": cells})
    frame.to_parquet(tmp_path / "a.parquet")
    paths = [workbook(tmp_path, cells), written(tmp_path, csv(frame)), tmp_path / "a.parquet"]
    assert [values(path) for path in paths] == [meant] * 3


def test_a_stored_number_keeps_its_point_among_typed_commas(tmp_path):
    assert values(workbook(tmp_path, [1.125, "2,5", "1.234,5"])) == [1.125, 2.5, 1234.5]


def test_a_formula_without_its_result_is_no_missing_value(tmp_path):
    with pytest.raises(ShardError, match="formula in B3 has no stored result"):
        values(workbook(tmp_path, [1, "=B2*2"]))
    assert values(workbook(tmp_path, [1, 2], C1="unused", C2="=B2*2")) == [1, 2]
    frame, path = pd.DataFrame({"y": [0], "n": ["=1+1"]}), tmp_path / "b.xlsx"
    rewritten(frame, path, (r"</f>(<v ?/>|<v></v>)", "</f><v>2</v>"))
    assert values(path) == [2]
    rewritten(frame, path, (r"</f>(<v ?/>|<v></v>)", "</f><v>0</v>"))
    with pytest.raises(ShardError, match="no stored result"):
        values(path)


def test_a_stray_cell_is_passed_over_or_if_it_is_far_away_named(tmp_path):
    assert values(workbook(tmp_path, [1, 2], AZ900="x")) == [1, 2]
    with pytest.raises(ShardError, match="reach out to XFD1048576"):
        values(workbook(tmp_path, [1, 2], XFD1048576="x"))


@pytest.mark.parametrize("code", ["-99", "-99.00", "-099", "-9.9e1", "\N{MINUS SIGN}99", '"-99,0"'])
def test_a_declared_code_is_missing_in_any_spelling(tmp_path, code):
    path = written(tmp_path, f"y,n,c\n0,{code},{code}\n1,2,a\n0,3,b\n{code},4,a\n")
    task, _ = draft_task([path], "y", missing=["-99.0"])
    assert (task.classes, task.columns[0].categories) == (["0", "1"], ["a", "b"])
    shard = read_shard(path, task)
    assert (len(shard.train) + len(shard.test), shard.missing) == (3, {"n": 1, "c": 1})


def test_nine_thousand_is_not_the_code_nine(tmp_path):
    path = written(tmp_path, "y;n\n0;9.000\n0;1.234,5\n0;9,000\n")
    found = values(path, NUMBER.model_copy(update={"missing": ["9"]}))
    np.testing.assert_array_equal(found, [9000, 1234.5, np.nan])


def test_a_dot_stays_a_value_for_a_task_that_lists_it(tmp_path):
    column = Column(name="n", type="category", categories=[".", "a"])
    task = NUMBER.model_copy(update={"columns": [column]})
    assert values(written(tmp_path, "y,n\n0,.\n0,a\n"), task) == [1, 0]


@pytest.mark.parametrize("rest", [("<0.01", "0.28", "2.96"), (">90", "64", "71"), ("BLQ", "1.5")])
def test_lab_values_never_become_categories(tmp_path, rest):
    frame = patients().assign(lab=[*rest[1:], *[rest[0]] * (61 - len(rest))])
    task, warnings = draft_task([written(tmp_path, csv(frame))], "outcome")
    assert task.ignore == ["lab"]
    assert f"Column 'lab' mixes numbers with text such as {rest[0]!r}" in " ".join(warnings)


@pytest.mark.parametrize("bands", [("0", "1", ">1"), ("<50", "50-70", ">70"), ("1", "2", "2b")])
def test_bands_and_short_codes_stay_categories(tmp_path, bands):
    task, _ = draft_task([written(tmp_path, csv(patients().assign(band=bands * 20)))], "outcome")
    assert not task.ignore


def test_many_categories_stay_compact_and_train_the_same_model(tmp_path, clean, monkeypatch):  # noqa: F811
    def trained():
        sites = sites_of({"a": tmp_path / "clean.csv"}, tmp_path, clean.task)
        return type(sites[0].shard.train.x), run_in_memory(sites, TrainSpec(rounds=1)).result

    _, dense = trained()
    monkeypatch.setattr(features, "DENSE_BYTES", 0)
    kind, compact = trained()
    assert (kind, compact.model_sha256) == (features.Features, dense.model_sha256)


def test_running_out_of_memory_says_what_to_lower(tmp_path, monkeypatch):
    def exhausted(*arguments, **options):
        raise pa.ArrowMemoryError("malloc failed")

    patients().to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(pq.ParquetFile, "read", exhausted)
    for read in (lambda path: read_shard(path, NUMBER), lambda path: draft_task([path], "y")):
        with pytest.raises(ShardError, match=r"Memory ran out.*fewer rows or columns"):
            read(tmp_path / "a.parquet")
