"""What a column's text means: numbers, or values from a list."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedskew_client.data.sheets import Sheet
from fedskew_common.base.errors import TaskMismatch
from fedskew_common.base.text import fold
from fedskew_common.task.targets.base import Cells

_GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def _number_pattern(mark: str, thousands: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_GAPS}][0-9]{{3}})+)"
    return f"[-+]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_PLAIN = r"-?[0-9]+(?:\.[0-9]+)?"
_POINT = _number_pattern(".", ",")
_COMMA = _number_pattern(",", ".")


def are_numbers(cells: pd.Series) -> pd.Series:
    return _with_hyphens(cells).str.fullmatch(f"(?:{_POINT}|{_COMMA})")


def numbers(sheet: Sheet, cells: pd.Series, dtype: type[Any] = np.float32) -> NDArray[Any]:
    """A column as numbers, NaN where missing."""
    blank = cells == ""
    plain = sheet.form != "semicolons" and sheet.decimal != ","
    plain = plain and (blank | cells.str.fullmatch(_PLAIN)).all()
    text = cells if plain else _with_points(sheet, _with_hyphens(cells))
    with np.errstate(over="ignore"):
        exact = text.mask(blank, "nan").astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        # Adding zero turns -0.0, which only some formats keep, into 0.0.
        values: NDArray[Any] = exact.astype(dtype) + dtype(0)
    if np.isinf(values).any():
        raise _not_a_number(sheet, cells, cells.index[np.isinf(values).argmax()], "is too large")
    return values


def label_cells(sheet: Sheet, name: str) -> Cells:
    """A column as a target reads it."""
    cells = sheet.column(name)
    codes, written = pd.factorize(cells)
    return Cells(
        codes,
        written.tolist(),
        lambda row: sheet.where(cells.index[row], name),
        lambda: numbers(sheet, cells, np.float64),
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
    if sheet.form == "typed":
        comma &= ~point | cells.str.contains(",")
    # 1.234 and 1,234 can each be read both ways. The column's other cells usually tell.
    unclear = point & comma & cells.str.contains("[.,]")
    only_comma = comma & ~point
    if unclear.any():
        shown = {".": (point & ~comma).any(), ",": only_comma.any()}
        if _decimal_mark(sheet, cells[unclear], [mark for mark in shown if shown[mark]]) == ",":
            only_comma |= unclear
    swapped = cells.str.replace(".", "").str.replace(",", ".")
    return cells.mask(only_comma, swapped).str.replace(r"[^-+.0-9eE]|^\+", "", regex=True)


def _decimal_mark(sheet: Sheet, unclear: pd.Series, shown: list[str]) -> str:
    # The cells come first, since a task with another site's setting may be in use here.
    if len(shown) == 1 and sheet.form != "typed":
        return shown[0]
    if sheet.decimal:
        return sheet.decimal
    usual = "," if sheet.form == "semicolons" else "."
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
