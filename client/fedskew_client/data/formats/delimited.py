"""CSV and its relatives, plain or compressed."""

import bz2
import csv
import gzip
import itertools
import lzma
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from fedskew_client.data.formats.grid import (
    HEADER_WITHIN,
    Grid,
    find_header,
    require_width,
    transposed,
)
from fedskew_client.data.limits import MAX_TABLE_BYTES, require_at_most
from fedskew_common.base.errors import ShardError
from fedskew_common.task.schema import MAX_COLUMNS, Reading

_OPEN: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_END = "\0end"
_MAX_LINE = 2**26


class _Layout(NamedTuple):
    rank: tuple[int, bool, int]
    delimiter: str
    start: int
    header: Sequence[str]
    below: list[list[str]]


def read_delimited(path: Path, reading: Reading, wanted: set[str]) -> Grid:
    csv.field_size_limit(_MAX_LINE)
    encoding = "utf-8-sig" if reading.encoding.lower() in ("utf-8", "utf8") else reading.encoding
    try:
        with _OPEN.get(path.suffix.lower(), open)(
            path, "rt", encoding=encoding, newline=""
        ) as file:
            return _read(path, _lines(path, file), reading, wanted)
    except (UnicodeError, LookupError) as error:
        raise ShardError(
            f"{path} is not {reading.encoding} text ({error}). Save it as UTF-8, or name its "
            'encoding: --encoding, or in the task under [reading], as in encoding = "cp1252".'
        ) from None


def _lines(path: Path, file: IO[str]) -> Iterator[str]:
    """Counted as they come, since a compressed file's size says nothing."""
    read = 0
    while line := file.readline(_MAX_LINE + 1):
        read += len(line)
        if read > MAX_TABLE_BYTES or len(line) > _MAX_LINE:
            require_at_most(len(line), _MAX_LINE, "characters in a line", path)
            require_at_most(read, MAX_TABLE_BYTES, "characters", path)
        yield line


def _read(path: Path, lines: Iterator[str], reading: Reading, wanted: set[str]) -> Grid:
    top = list(itertools.islice(lines, 20 * HEADER_WITHIN))
    layouts = [found for mark in ";\t,|" if (found := _layout(top, mark, reading, wanted))]
    if not layouts:
        raise ShardError(f"{path} is empty, or is not a table. Check it.", "its shard is empty")
    layout = max(layouts, key=lambda layout: layout.rank)
    if layout.rank[2] == 1:  # Spaces, as R's write.table has them by default.
        layouts = [layout, _layout(top, " ", reading, wanted) or layout]
        layout = max(layouts, key=lambda layout: layout.rank)
    header = layout.header
    require_at_most(layout.rank[2], MAX_COLUMNS, "columns", path)
    require_width(path, header, layout.rank[2])
    if header is not reading.header and _has_row_names(layout, top[-1]):
        header = ["", *header]
    rows = _rows(itertools.chain(top, lines, [_END]), layout.delimiter)
    body = itertools.islice(enumerate(rows, 1), layout.start, None)
    columns, filled = transposed(path, header, _even(path, body, header, layout.delimiter))
    return Grid(header, columns, filled + layout.start + 1, semicolons=layout.delimiter == ";")


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _layout(top: list[str], delimiter: str, reading: Reading, wanted: set[str]) -> _Layout | None:
    rows = list(itertools.islice(_rows(top, delimiter), HEADER_WITHIN))
    matches, start, header = find_header(rows, wanted, reading.header)
    if not header:
        return None
    width = len(rows[start] if header is reading.header else header)
    return _Layout(
        (matches, width == len(header) > 1, width), delimiter, start, header, rows[start:]
    )


def _has_row_names(layout: _Layout, last_line: str) -> bool:
    """R's write.table starts each row with its name, and has no header cell over those."""
    rows = [row for row in layout.below if row]
    # Between commas, one cell too many in each row may as well be an unquoted decimal comma.
    return (
        (layout.delimiter != "," or last_line.startswith('"'))
        and {len(row) for row in rows} == {len(layout.header) + 1}
        and any(row[-1].strip() for row in rows)
        and len({row[0] for row in rows}) == len(rows)
    )


def _even(
    path: Path, rows: Iterable[tuple[int, list[str]]], header: Sequence[str], delimiter: str
) -> Iterator[list[str]]:
    """A row of another length would put its cells under the wrong names."""
    width = len(header)
    least = max((at for at, name in enumerate(header, 1) if name.strip()), default=0)
    for number, row in rows:
        if row == [_END]:
            return
        if row and row[-1].endswith(_END):
            raise ValueError(f"a quotation mark in row {number} is never closed")
        if len(row) != width:
            if any(map(str.strip, row if len(row) < least else row[width:])):
                raise ShardError(
                    f"{path}, row {number} has {len(row)} cells, but the header has {least}. "
                    f"Mend or delete the row; a cell that holds {delimiter!r} needs quotes.",
                    "its table has a row of the wrong length",
                )
            row = [*row, *[""] * (width - len(row))][:width]
        yield row
