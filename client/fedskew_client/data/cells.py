"""What a column's text means: numbers, or values from a list."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedskew_client.data.sheets import Sheet
from fedskew_common.base.errors import TaskMismatch
from fedskew_common.base.text import fold
from fedskew_common.stats.arrays import Floats
from fedskew_common.task.targets.base import Cells

_TO_FLOAT = pc.CastOptions.unsafe(pa.float64())
_GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def _number_pattern(mark: str, thousands: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_GAPS}][0-9]{{3}})+)"
    return f"[-+]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_POINT = _number_pattern(".", ",")
_COMMA = _number_pattern(",", ".")


def are_numbers(cells: pd.Series) -> pd.Series:
    return _with_hyphens(cells).str.fullmatch(f"(?:{_POINT}|{_COMMA})")


def numbers(sheet: Sheet, name: str, dtype: type[Any] = np.float32) -> NDArray[Any]:
    """A column as numbers, NaN where missing."""
    return narrowed(sheet, name, exact_numbers(sheet, name), dtype)


def exact_numbers(sheet: Sheet, name: str) -> Floats:
    exact = plain_numbers(sheet, name)
    if exact is None:
        text = _with_points(sheet, _with_hyphens(sheet.column(name)))
        exact = _without_codes(sheet, _parsed(pa.chunked_array([text.mask(text == "")])))
    return exact


def narrowed(sheet: Sheet, name: str, exact: Floats, dtype: type[Any] = np.float32) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        # Adding zero turns -0.0, which only some formats keep, into 0.0.
        values: NDArray[Any] = exact.astype(dtype) + dtype(0)
    if np.isinf(values).any():
        row = sheet.rows[np.isinf(values).argmax()]
        raise _not_a_number(sheet, sheet.column(name), row, "is too large")
    return values


def plain_numbers(sheet: Sheet, name: str) -> Floats | None:
    """The quick way, for a column whose numbers can be read in one way only."""
    stored = sheet.stored(name)
    exact = None
    if pa.types.is_integer(stored.type) or stored.type == pa.float64():
        exact = _parsed(stored)
    elif stored.type == pa.string():
        exact = _plain(sheet, name, stored)
    if exact is None or np.isinf(exact).any():
        exact = _plain(sheet, name, sheet.text(name))
    return None if exact is None else _without_codes(sheet, exact)


def _plain(sheet: Sheet, name: str, text: pa.ChunkedArray) -> Floats | None:
    if sheet.decimal_commas and not sheet.stored_numbers(name).all():
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        exact = _parsed(text)
    except pa.ArrowInvalid:
        return None
    # Arrow would also take the words nan and inf.
    return exact if np.isfinite(exact).sum() == len(text) - text.null_count else None


def _parsed(cells: pa.ChunkedArray) -> Floats:
    return np.asarray(pc.call_function("cast", [cells], _TO_FLOAT).to_numpy())


def _without_codes(sheet: Sheet, values: Floats) -> Floats:
    return np.where(np.isin(values, sheet.codes), np.nan, values) if sheet.codes else values


def label_cells(sheet: Sheet, name: str) -> Cells:
    """A column as a target reads it."""
    cells = sheet.column(name)
    codes, written = pd.factorize(cells)
    return Cells(
        codes,
        written.tolist(),
        lambda row: sheet.where(cells.index[row], name),
        lambda: numbers(sheet, name, np.float64),
    )


def distinct(cells: pd.Series) -> tuple[NDArray[np.int64], list[str]]:
    """Each cell's position in the list of folded values, which is in order of appearance."""
    codes, spellings = pd.factorize(cells)
    merged, values = pd.factorize(pd.Series([fold(text) for text in spellings.tolist()]))
    return merged[codes], values.tolist()


def _with_hyphens(cells: pd.Series) -> pd.Series:
    return cells.str.replace("\N{MINUS SIGN}", "-")


def _with_points(sheet: Sheet, cells: pd.Series) -> pd.Series:
    """The cells with a decimal point and no thousands separator."""
    point, comma = cells.str.fullmatch(_POINT), cells.str.fullmatch(_COMMA)
    if (wrong := ~point & ~comma & (cells != "")).any():
        raise _not_a_number(sheet, cells, wrong.idxmax(), "is not a number")
    stored = sheet.stored_numbers(str(cells.name))
    comma &= ~stored
    # 1.234 and 1,234 can each be read both ways. The column's other cells usually tell.
    unclear = point & comma & cells.str.contains("[.,]")
    only_comma = comma & ~point
    if unclear.any():
        # A stored number says nothing of how its neighbours were typed.
        shown = {".": (point & ~comma & ~stored).any(), ",": only_comma.any()}
        if _decimal_mark(sheet, cells[unclear], [mark for mark in shown if shown[mark]]) == ",":
            only_comma |= unclear
    swapped = cells.str.replace(".", "").str.replace(",", ".")
    return cells.mask(only_comma, swapped).str.replace(r"[^-+.0-9eE]|^\+", "", regex=True)


def _decimal_mark(sheet: Sheet, unclear: pd.Series, shown: list[str]) -> str:
    # The cells come first, since a task with another site's setting may be in use here.
    if len(shown) == 1:
        return shown[0]
    if sheet.decimal:
        return sheet.decimal
    usual = "," if sheet.grid.semicolons else "."
    if not shown and unclear.str.contains(usual, regex=False).all():
        return usual
    raise TaskMismatch(
        f"{sheet.where(unclear.index[0], unclear.name)}: {unclear.iloc[0]!r} may be a decimal or "
        "thousands. Name the decimal mark: --decimal, or in the task under [reading], as in "
        'decimal = ",".',
        "its table has numbers whose decimal mark is unclear",
    )


def _not_a_number(sheet: Sheet, cells: pd.Series, row: int, problem: str) -> TaskMismatch:
    return TaskMismatch(
        f"{sheet.where(row, cells.name)}: {cells[row][:60]!r} {problem}. Correct it; or if it "
        "means no value, add it to the task's `missing` (--missing); or make the column a "
        "category (--category).",
        f"its column {cells.name!r} has a value that is not a number",
    )
