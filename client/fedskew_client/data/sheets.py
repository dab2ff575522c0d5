"""CSV, xlsx and Parquet files as one thing: named columns of text."""

import csv
import itertools
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fedskew_client.data.limits import MAX_ROWS, MAX_TABLE_BYTES, require_at_most
from fedskew_client.data.paths import EXCEL, PARQUET
from fedskew_common.base.errors import ShardError, TaskMismatch
from fedskew_common.base.text import fold, listed
from fedskew_common.task.schema import MAX_COLUMNS, Reading
from fedskew_common.task.targets.class_labels import multi_label

_HEADER_WITHIN = 50
_CELLS_A_CHUNK = 1_000_000


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: pd.DataFrame
    """Stripped text by folded column name, "" where missing. The index is the file's row number."""
    names: dict[str, str]
    """Each column's name as written."""
    form: Literal["commas", "semicolons", "typed"]
    """What the format suggests about decimal marks. Tabs count as commas."""
    decimal: str | None
    warnings: list[str]

    def column(self, name: str) -> pd.Series:
        if fold(name) not in self.names:
            raise TaskMismatch(
                f"{self.path} has no column {name!r}. It has {listed(self.names.values(), 30)}. "
                "If that is not its header, give the column names (--header) or the sheet "
                "(--sheet) to `fedskew task`.",
                f"its table lacks the column {name!r}",
            )
        return self.cells[fold(name)]

    def where(self, row: object, name: object) -> str:
        return f"{self.path}, row {row}, column {self.names[fold(str(name))]!r}"


def read_sheet(
    path: Path, reading: Reading, expected: Collection[str], missing: Sequence[str]
) -> Sheet:
    """Read a table. Its header is the row that has most of the `expected` names."""
    require_at_most(path.stat().st_size, MAX_TABLE_BYTES, "bytes", path)
    wanted = {fold(name) for name in [*expected, *reading.header]}
    form: Literal["commas", "semicolons", "typed"] = "typed"
    warnings: list[str] = []
    try:
        if path.suffix.lower() in PARQUET:
            header, body = _parquet(path, wanted)
        elif path.suffix.lower() in EXCEL:
            header, body = _excel(path, reading, wanted, warnings)
        else:
            header, body, delimiter = _text(path, reading, wanted)
            form = "semicolons" if delimiter == ";" else "commas"
    except ShardError:
        raise
    except (UnicodeError, LookupError) as error:
        raise ShardError(
            f"{path} is not {reading.encoding} text ({error}). Save it as UTF-8, or name its "
            'encoding: --encoding, or in the task under [reading], as in encoding = "cp1252".'
        ) from None
    except (ValueError, csv.Error, pa.ArrowException) as error:
        raise ShardError(
            f"{path} cannot be read as a table: {str(error).strip()}. Mend it or save it again."
        ) from None

    marks = {mark.lower() + zero for mark in missing for zero in ("", ".0", ",0")}
    names: dict[str, str] = {}
    columns = {}
    filled = np.zeros(len(body), dtype=bool)
    # Each column is freed once it is tidied. Popping from a data frame would take quadratic time.
    raw = dict(body.items())
    del body
    for at, written in enumerate(header):
        cells = raw.pop(at).fillna("").str.strip()
        name = " ".join(written.split())
        if not name:
            if (cells != "").any():
                warnings.append(f"Column {at + 1} of {path.name} has no name, and is not used.")
        elif fold(name) in names:
            raise ShardError(f"{path} has two columns named {name!r}. Rename one.")
        else:
            names[fold(name)] = name
            columns[fold(name)] = cells.mask(cells.str.lower().isin(marks), "")
            filled |= (columns[fold(name)] != "").to_numpy()
    table = pd.DataFrame(columns, copy=False)
    table = table if filled.all() else table[filled]
    if table.empty:
        raise ShardError(
            f"{path} has no rows under a header. Check the file, and a workbook's --sheet.",
            "its shard is empty",
        )
    return Sheet(path, table, names, form, reading.decimal, warnings)


def _find_header(
    rows: Sequence[Sequence[str]], wanted: set[str], given: Sequence[str]
) -> tuple[int, int, Sequence[str]]:
    """How many wanted names the header has, the position of the first data row, and the header."""
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    # A title fills a cell or two; a header is about as wide as the data.
    wide = [at for at, width in enumerate(widths) if width > max(widths) / 2]
    if not wide:
        return 0, 0, []
    matches = {at: len(wanted.intersection(map(fold, rows[at]))) for at in wide}
    best = max(wide, key=matches.__getitem__)
    if given and matches[best] <= len(given) / 2:
        fitting = (at for at, row in enumerate(rows) if widths[at] > 1 and len(row) == len(given))
        return 0, next(fitting, wide[0]), given
    return matches[best], best + 1, rows[best]


def _require_width(path: Path, header: Sequence[str], width: int) -> None:
    if len(header) != width:
        raise TaskMismatch(
            f"{path} has {width} columns, but the task's header names {len(header)}. "
            "Give one name for each.",
            "its table has other columns than its task's header names",
        )


def _text(path: Path, reading: Reading, wanted: set[str]) -> tuple[list[str], pd.DataFrame, str]:
    encoding = "utf-8-sig" if reading.encoding.lower() in ("utf-8", "utf8") else reading.encoding
    candidates = []
    for delimiter in ";\t,|":
        with path.open(encoding=encoding, newline="") as file:
            try:
                rows = list(itertools.islice(csv.reader(file, delimiter=delimiter), _HEADER_WITHIN))
            except csv.Error:  # With the wrong delimiter, a wide row is one endless cell.
                continue
        matches, start, header = _find_header(rows, wanted, reading.header)
        if header:
            width = len(rows[start] if header is reading.header else header)
            rank = (matches, width == len(header) > 1, width)
            candidates.append((rank, delimiter, start, list(header), width))
    if not candidates:
        raise ShardError(f"{path} is empty, or is not a table. Check it.", "its shard is empty")
    _, delimiter, start, header, width = max(candidates, key=lambda candidate: candidate[0])
    require_at_most(width, MAX_COLUMNS, "columns", path)
    _require_width(path, header, width)
    _require_even_rows(path, encoding, delimiter, start, header)
    with pd.read_csv(
        path,
        sep=delimiter,
        encoding=encoding,
        skiprows=start,
        header=None,
        names=range(width),
        usecols=range(width),
        dtype="str",
        na_filter=False,
        skip_blank_lines=False,
        chunksize=max(_CELLS_A_CHUNK // width, 1000),
    ) as chunks:
        body = pd.concat(chunks)
    body.index += start + 1
    return header, body, delimiter


def _require_even_rows(
    path: Path, encoding: str, delimiter: str, start: int, header: list[str]
) -> None:
    """pandas pads a short row, which would put its cells under the wrong names."""
    least = max((at for at, name in enumerate(header, 1) if name.strip()), default=0)
    with path.open(encoding=encoding, newline="") as file:
        rows = itertools.islice(csv.reader(file, delimiter=delimiter), start, None)
        for number, row in enumerate(rows, start + 1):
            require_at_most(number - start, MAX_ROWS, "rows", path)
            uneven = row if len(row) < least else row[len(header) :]
            if uneven and any(cell.strip() for cell in uneven):
                raise ShardError(
                    f"{path}, row {number} has {len(row)} cells, but the header has {least}. "
                    f"Mend or delete the row; a cell that holds {delimiter!r} needs quotes.",
                    "its table has a row of the wrong length",
                )


def _excel(
    path: Path, reading: Reading, wanted: set[str], warnings: list[str]
) -> tuple[list[str], pd.DataFrame]:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        require_at_most(unpacked, MAX_TABLE_BYTES, "bytes once unpacked", path)
        with pd.ExcelFile(path, engine="openpyxl") as book:
            sheets = book.sheet_names
            if reading.sheet and reading.sheet not in sheets:
                raise ShardError(f"{path} has no sheet {reading.sheet!r}, only {listed(sheets)}.")
            if not reading.sheet and len(sheets) > 1:
                warnings.append(
                    f"Of the sheets of {path.name} ({listed(sheets)}), the first is read."
                )
            cells = pd.read_excel(
                book, reading.sheet or 0, header=None, dtype="str", na_filter=False
            )
    except (KeyError, ParseError, zipfile.BadZipFile) as error:
        raise ShardError(
            f"{path} is not an xlsx workbook, or has a password ({error}). Save it again as xlsx."
        ) from None
    cells = cells.fillna("")
    top = cells.head(_HEADER_WITHIN).to_numpy().tolist()
    _, start, header = _find_header(top, wanted, reading.header)
    _require_width(path, header, cells.shape[1] if header else 0)
    cells.index += 1
    return list(header), cells.iloc[start:]


def _parquet(path: Path, wanted: set[str]) -> tuple[list[str], pd.DataFrame]:
    with pq.ParquetFile(path) as file:
        rows, header = file.metadata.num_rows, file.schema_arrow.names
        require_at_most(rows, MAX_ROWS, "rows", path)
        require_at_most(len(header), MAX_COLUMNS, "columns", path)
        require_at_most(rows * len(header), MAX_TABLE_BYTES // 2, "cells", path)
        table = file.read()
    columns = {}
    for at, (name, column) in enumerate(zip(header, table.columns, strict=True)):
        if pa.types.is_nested(column.type) or column.type in (pa.binary(), pa.large_binary()):
            if fold(name) in wanted:
                raise multi_label(f"{path}: the column {name!r} holds {column.type}")
            column = pa.nulls(rows)
        columns[at] = pd.array(column.cast(pa.large_string()), dtype="str")
    # pandas saves an index without a name as such a column.
    header = ["" if name.startswith("__index_level_") else name for name in header]
    return header, pd.DataFrame(columns, index=pd.RangeIndex(1, rows + 1), copy=False)
