"""A table in any format as named columns of text, with one meaning of "no value"."""

import csv
import logging
import lzma
import math
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedskew_client.data.formats import read_grid
from fedskew_client.data.formats.grid import Grid
from fedskew_client.data.limits import MAX_TABLE_BYTES, require_at_most
from fedskew_common.base.errors import ShardError, TaskMismatch
from fedskew_common.base.text import as_number, fold, listed
from fedskew_common.stats.arrays import Integers, Mask
from fedskew_common.task.own_words import by_folded, toml_line
from fedskew_common.task.schema import Reading
from fedskew_common.task.targets.class_labels import multi_label

DOTS = [".", "._", *(f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz")]
"""How SAS and Stata write a missing value."""

_SLOW_BYTES = 50 * 2**20
_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?$"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sheet:
    path: Path
    grid: Grid
    places: dict[str, list[int]]
    """By folded name in the task, the positions of the grid's columns that have it."""
    missing: Sequence[str]
    reading: Reading
    warnings: list[str]
    kept: Integers | None = None
    """The positions of the grid's rows that count; None for all."""

    @cached_property
    def names(self) -> dict[str, str]:
        """Each column's name as written."""
        return {k: " ".join(self.grid.header[at[0]].split()) for k, at in self.places.items()}

    @cached_property
    def rows(self) -> Integers:
        """Each row's number in the file."""
        return self.grid.rows if self.kept is None else self.grid.rows[self.kept]

    @cached_property
    def codes(self) -> list[float]:
        """The marks of a missing value that are numbers, such as -99."""
        return [code for code in map(as_number, self.missing) if not math.isnan(code)]

    @property
    def decimal(self) -> str | None:
        return self.reading.decimal

    @property
    def decimal_commas(self) -> bool:
        return self.decimal == "," if self.decimal else self.grid.semicolons

    def only(self, rows: Mask, warning: str) -> "Sheet":
        kept = np.flatnonzero(rows) if self.kept is None else self.kept[rows]
        return replace(self, kept=kept, warnings=[*self.warnings, warning])

    def also_missing(self, marks: Sequence[str]) -> "Sheet":
        return replace(self, missing=[*self.missing, *marks]) if marks else self

    def stored(self, name: str) -> pa.ChunkedArray:
        """A column as the file holds it."""
        cells = self.grid.columns[self._place(name)]
        return cells if self.kept is None else cells.take(self.kept)

    def stored_numbers(self, name: str) -> Mask:
        at = self._place(name)
        found = self.grid.stored_numbers.get(at)
        if found is None:
            return np.full(len(self.rows), holds_numbers(self.grid.columns[at]))
        return found if self.kept is None else found[self.kept]

    def text(self, name: str) -> pa.ChunkedArray:
        """A column as trimmed text, null where missing."""
        cells = self.stored(name)
        if pa.types.is_nested(cells.type):
            raise multi_label(f"{self.path}: the column {name!r} holds {cells.type}")
        if isinstance(cells.type, pa.BaseExtensionType) or "binary" in str(cells.type):
            cells = pa.chunked_array([list(map(_as_text, cells.to_pylist()))], pa.large_string())
        cells = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
        lower = pc.utf8_lower(cells)
        absent = pc.is_in(lower, self._marks)
        if self.codes:
            absent = pc.or_(absent, self._is_code(lower))
        return pc.if_else(absent, None, cells)

    def column(self, name: str) -> pd.Series:
        """A column as text, "" where missing. The index is the file's row number."""
        cells = pd.array(self.text(name).fill_null(""), dtype="str")
        return pd.Series(cells, self.rows, name=fold(name))

    def where(self, row: object, name: object) -> str:
        return f"{self.path}, row {row}, column {self.names[fold(str(name))]!r}"

    @cached_property
    def _marks(self) -> pa.Array:
        return pa.array(["", *(mark.lower() for mark in self.missing)], pa.large_string())

    def _is_code(self, lower: pa.ChunkedArray) -> pa.ChunkedArray:
        # 9.000 may be nine thousand, which only the column as numbers can tell.
        unclear = rf"[{'.' if self.decimal_commas else ','}][0-9]{{3}}$"
        text = pc.replace_substring_regex(lower, unclear, "?")
        text = pc.replace_substring(pc.replace_substring(text, ",", "."), "\N{MINUS SIGN}", "-")
        numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None)
        return pc.is_in(numbers.cast(pa.float64()), pa.array(self.codes))

    def _place(self, name: str) -> int:
        at, *others = self.places.get(fold(name), [-1])
        if at < 0:
            own = by_folded(self.reading.names).get(fold(name), name)
            raise TaskMismatch(
                f"{self.path} has no column {own!r}. It has {listed(self.names.values(), 30)}. If"
                f" it has another name there, add {toml_line(['names', name], 'THAT NAME')} to the"
                " task, under [reading] or this site's section. If that is not its header, give"
                " the column names (--header) or the sheet (--sheet) to `fedskew task`.",
                f"its table lacks the column {name!r}",
            )
        if others:
            raise ShardError(f"{self.path} has two columns named {name!r}. Rename one.")
        if at in self.grid.unusable:
            raise ShardError(self.grid.unusable[at], "its workbook has formulas with no result")
        return at


def holds_numbers(cells: pa.ChunkedArray) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(is_kind(cells.type) for is_kind in kinds)


def read_sheet(
    path: Path, reading: Reading, expected: Collection[str], missing: Sequence[str]
) -> Sheet:
    """Read a table. Its header is the row that has most of the `expected` names."""
    size = path.stat().st_size
    require_at_most(size, MAX_TABLE_BYTES, "bytes", path)
    if size > _SLOW_BYTES:
        log.info("Reading %s, which has %d MB", path.name, size >> 20)
    own = {fold(name): fold(written) for name, written in reading.names.items()}
    wanted = {own.get(fold(name), fold(name)) for name in expected} | set(map(fold, reading.header))
    try:
        grid = read_grid(path, reading, wanted)
    except (ShardError, MemoryError):
        raise
    except (
        ValueError,
        EOFError,
        csv.Error,
        zlib.error,
        lzma.LZMAError,
        pa.ArrowException,
    ) as error:
        raise ShardError(
            f"{path} cannot be read as a table: {str(error).strip()}. Mend it or save it again."
        ) from None
    places: dict[str, list[int]] = {}
    warnings = list(grid.warnings)
    in_task = {written: name for name, written in own.items()}
    for at, name in enumerate(grid.header):
        if fold(name) in own and fold(name) not in in_task:
            warnings.append(f"Column {name!r} is not used, as the task's `names` gives another.")
        elif name.strip():
            places.setdefault(in_task.get(fold(name), fold(name)), []).append(at)
        elif grid.columns[at].null_count < len(grid.rows):
            warnings.append(f"Column {at + 1} of {path.name} has no name, and is not used.")
    if not (any(map(str.strip, grid.header)) and len(grid.rows)):
        raise ShardError(
            f"{path} has no rows under a header. Check the file, and a workbook's --sheet.",
            "its shard is empty",
        )
    return Sheet(path, grid, places, missing, reading, warnings)


def _as_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)
