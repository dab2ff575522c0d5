"""CSV in which users' text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable

# What a spreadsheet would run as a formula. A signed number is none.
_FORMULA = re.compile(r"\s*(?![+-]\d+(\.\d+)?\Z)[=+\-@]")

BYTE_ORDER_MARK = "\ufeff"
"""Excel reads UTF-8 only after one."""


def as_text(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    # Quoted, so that text with a semicolon stays one cell where that is the separator.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([as_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    return BYTE_ORDER_MARK + text.getvalue()
