"""Excel's xlsx workbooks."""

import itertools
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook

from fedskew_client.data.formats.grid import (
    HEADER_WITHIN,
    Grid,
    find_header,
    require_width,
    transposed,
)
from fedskew_client.data.limits import MAX_TABLE_BYTES, require_at_most
from fedskew_common.base.errors import ShardError
from fedskew_common.base.text import listed
from fedskew_common.task.schema import Reading

_SMALL_AREA = 2_000_000
_EMPTY_FOR_EACH_FILLED = 20


@dataclass
class _Survey:
    """What calamine does not tell, and must be known before it lays out a whole rectangle."""

    filled: int = 0
    lowest: str = "A1"
    rightmost: str = "A1"
    uncomputed: list[str] = field(default_factory=list)


def read_workbook(path: Path, reading: Reading, wanted: set[str]) -> Grid:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            require_at_most(unpacked, MAX_TABLE_BYTES, "bytes once unpacked", path)
            parts, stale = _sheet_parts(archive)
            name = reading.sheet or next(iter(parts), "")
            if name not in parts:
                raise ShardError(f"{path} has no sheet {name!r}, only {listed(parts)}.")
            with archive.open(parts[name]) as part:
                survey = _survey(part, stale)
        _refuse_strays(path, survey)
        with CalamineWorkbook.from_path(path) as book:
            cells = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    except (KeyError, SyntaxError, expat.error, zipfile.BadZipFile, CalamineError) as error:
        raise ShardError(
            f"{path} is not an xlsx workbook, or has a password ({error}). Save it again as xlsx."
        ) from None
    grid = _grid(path, cells, reading, wanted, survey.uncomputed)
    if not reading.sheet and len(parts) > 1:
        grid.warnings.append(f"Of the sheets of {path.name} ({listed(parts)}), the first is read.")
    return grid


def _grid(
    path: Path, cells: list[list[Any]], reading: Reading, wanted: set[str], uncomputed: list[str]
) -> Grid:
    _, start, header = find_header(list(_text(cells[:HEADER_WITHIN])), wanted, reading.header)
    if not header:
        return Grid([], [], np.arange(0))
    require_width(path, header, len(cells[0]))
    columns, filled = transposed(path, header, _text(cells[start:]))
    kinds = map(type, itertools.chain.from_iterable(cells[start:]))
    stored = np.fromiter((kind is float for kind in kinds), bool).reshape(-1, len(header))[filled]
    unusable = {
        _place(cell)[1] - 1: f"{path}: the formula in {cell} has no stored result. Open the"
        " workbook in a spreadsheet program and save it again, or ignore the column."
        for cell in reversed(uncomputed)
        if _place(cell)[0] > start
    }
    return Grid(
        header,
        columns,
        filled + start + 1,
        stored_numbers=dict(enumerate(stored.T)),
        unusable=unusable,
    )


def _text(rows: list[list[Any]]) -> Iterator[list[str]]:
    for row in rows:
        yield [repr(cell).removesuffix(".0") if type(cell) is float else str(cell) for cell in row]


def _sheet_parts(archive: zipfile.ZipFile) -> tuple[dict[str, str], bool]:
    """Each worksheet's file by its name, and whether the writer left formulas to be computed."""
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {
        link.attrib["Id"]: "xl/" + link.attrib["Target"].removeprefix("/xl/")
        for link in links
        if link.attrib["Type"].endswith("/worksheet")
    }
    parts = {
        sheet.attrib["name"]: targets[value]
        for sheet in book.iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id") and value in targets
    }
    settings = book.iterfind("{*}calcPr")
    return parts, any(found.get("fullCalcOnLoad") in ("1", "true") for found in settings)


def _survey(part: IO[bytes], stale: bool) -> _Survey:
    survey, parser, result = _Survey(), expat.ParserCreate(), list[str]()
    cell: dict[str, str] = {}
    widest = (1, "A")

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal cell, widest
        tag = tag.rpartition(":")[2]
        if tag == "c":
            cell = attributes
        elif tag in ("v", "is") and "r" in cell:
            survey.filled += 1
            survey.lowest = cell["r"]
            letters = cell["r"].rstrip("0123456789")
            if (len(letters), letters) > widest:
                widest, survey.rightmost = (len(letters), letters), cell["r"]
        elif tag == "f" and "r" in cell:
            parser.EndElementHandler = end_of_formula

    def end_of_formula(tag: str) -> None:
        if tag.rpartition(":")[2] == "f":
            parser.CharacterDataHandler = result.append
        elif tag.rpartition(":")[2] == "c":
            # Libraries that cannot compute a formula store nothing, or a 0 that they mark as stale.
            stored = "".join(result).strip()
            if (not stored and cell.get("t") != "str") or (stale and stored == "0"):
                survey.uncomputed.append(cell["r"])
            parser.CharacterDataHandler = parser.EndElementHandler = None
            result.clear()

    parser.StartElementHandler = start
    parser.ParseFile(part)
    return survey


def _refuse_strays(path: Path, survey: _Survey) -> None:
    area = _place(survey.lowest)[0] * _place(survey.rightmost)[1]
    if area > max(_SMALL_AREA, _EMPTY_FOR_EACH_FILLED * survey.filled):
        furthest = " and ".join(dict.fromkeys([survey.lowest, survey.rightmost]))
        raise ShardError(
            f"{path} has only {survey.filled:,} filled cells, but they reach out to {furthest}."
            " Delete the stray cells beyond the table, or save the table as CSV.",
            "its workbook has a stray cell far from its table",
        )


def _place(cell: str) -> tuple[int, int]:
    """The row and the column of a cell such as AB12, counted from 1."""
    letters = re.sub(r"\d", "", cell)
    column = sum(26**at * (ord(letter) - 64) for at, letter in enumerate(reversed(letters.upper())))
    return int(cell[len(letters) :]), column
