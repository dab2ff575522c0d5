"""A table's cells as a file holds them, and finding its header."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew_client.data.limits import MAX_ROWS, require_at_most
from fedskew_common.base.errors import TaskMismatch
from fedskew_common.base.text import fold
from fedskew_common.stats.arrays import Integers, Mask

HEADER_WITHIN = 50
_CELLS_A_BLOCK = 500_000
_NOTHING = pa.scalar(None, pa.string())


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    columns: Sequence[pa.ChunkedArray]
    """Text, or the file's own types."""
    rows: Integers
    """Each row's number in the file."""
    semicolons: bool = False
    """They suggest decimal commas."""
    stored_numbers: dict[int, Mask] = field(default_factory=dict)
    """By column of text, the cells that the file holds as numbers, whose point is beyond doubt."""
    unusable: dict[int, str] = field(default_factory=dict)
    """By column, an error for when it is used."""
    indexes: Sequence[str] = ()
    """The columns that the file says name its rows."""
    warnings: list[str] = field(default_factory=list)


def find_header(
    rows: Sequence[Sequence[str]], wanted: set[str], given: Sequence[str]
) -> tuple[int, int, Sequence[str]]:
    """How many wanted names the header has, the position of the first data row, and the header."""
    widths = [sum(map(bool, map(str.strip, row))) for row in rows]
    # A title fills a cell or two; a header is about as wide as the data.
    wide = [at for at, width in enumerate(widths) if width > max(widths) / 2]
    if not wide:
        return 0, 0, []
    matches = {}
    for at in wide:
        matches[at] = len(wanted.intersection(map(fold, rows[at])))
        if matches[at] == len(wanted):
            break
    best = max(matches, key=matches.__getitem__)
    if given and matches[best] <= len(given) / 2:
        fitting = (at for at, row in enumerate(rows) if widths[at] > 1 and len(row) == len(given))
        return 0, next(fitting, wide[0]), given
    return matches[best], best + 1, rows[best]


def require_width(path: Path, header: Sequence[str], width: int) -> None:
    if len(header) != width:
        raise TaskMismatch(
            f"{path} has {width} columns, but the task's header names {len(header)}. "
            "Give one name for each.",
            "its table has other columns than its task's header names",
        )


def transposed(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]
) -> tuple[list[pa.ChunkedArray], Integers]:
    """Rows as wide as the header, as trimmed columns; and the positions of those not blank."""
    width, named = len(header), np.array([bool(name.strip()) for name in header])
    blocks, filled, seen = [], [], 0
    for cells in _blocks(rows):
        # One call for a block of cells, as a call a column would make a wide table slow.
        text = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
        some = pc.not_equal(text, "")
        kept = np.flatnonzero(np.asarray(some).reshape(-1, width)[:, named].any(axis=1))
        by_column = (np.arange(width)[:, None] + kept * width).ravel()
        blocks.append((pc.if_else(some, text, _NOTHING).take(by_column), len(kept)))
        filled.append(kept + seen)
        seen += len(cells) // width
        require_at_most(seen, MAX_ROWS, "rows", path)
    columns = [
        pa.chunked_array([block.slice(at * size, size) for block, size in blocks], pa.string())
        for at in range(width)
    ]
    return columns, np.concatenate(filled)


def _blocks(rows: Iterable[Sequence[str]]) -> Iterable[list[str]]:
    cells: list[str] = []
    for row in rows:
        cells += row
        if len(cells) >= _CELLS_A_BLOCK:
            yield cells
            cells = []
    yield cells
