"""The pieces of a result, as data. The pages and the terminal both draw them, as plain text."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from fedskew_common.base.text import NOTHING, significant

# Okabe and Ito's colours, which people with any common colour blindness tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_DASHES = ["solid", "dash", "dot", "dashdot"]
_SYMBOLS = ["circle", "square", "diamond", "triangle-up", "x"]

NO_VALUE = "#c4c8ce"
"""Shows through a heat map's gaps. No scale has a grey."""

MOST_LABELS = 40
"""Beyond this many clients, an axis leaves their names to hovering and to the table."""

TALLEST = 820
"""In pixels. With its heading and note, a figure this tall fits a sheet of A4 or Letter."""


@dataclass(frozen=True)
class Text:
    kind: ClassVar[str] = "text"
    text: str
    style: str = ""
    """lead, note, warning, error or code."""


@dataclass(frozen=True)
class Facts:
    kind: ClassVar[str] = "facts"
    values: Mapping[str, str]


@dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    """Of text, numbers and None."""
    form: str | None = None
    """How its fractions are written, as for `format`."""
    main: bool = False
    """The result's one table: a spreadsheet gets it, and a terminal shows it for its figure."""
    whole: bool = False
    """A terminal shows every row, however many."""
    exact: Sequence[Sequence[Any]] | None = None
    """Where cells spell numbers out, the header and rows that a spreadsheet gets instead."""

    def for_spreadsheet(self) -> Sequence[Sequence[Any]]:
        return self.exact or [self.header, *self.rows]

    def numeric_columns(self) -> list[bool]:
        columns = range(len(self.header))
        return [any(isinstance(row[at], int | float) for row in self.rows) for at in columns]

    def cell(self, value: str | float | None) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, int):
            return f"{value:,}"
        return number(value) if value is None or not self.form else format(value, self.form)


@dataclass(frozen=True)
class Figure:
    """Plotly's traces and layout, and the same numbers as a table."""

    kind: ClassVar[str] = "figure"
    table: Table
    traces: list[dict[str, Any]]
    layout: dict[str, Any]
    note: str = ""
    min_width: int = 0
    """On a narrower screen it scrolls sideways."""
    listed: bool = False
    """A terminal shows its table, as it does the result's main one."""


Block = Text | Facts | Table | Figure


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)
    detail: bool = False
    """Left to pages and reports."""


def tables_in(sections: Sequence[Section]) -> list[Table]:
    blocks = (block for section in sections for block in section.blocks)
    inner = (block.table if isinstance(block, Figure) else block for block in blocks)
    return [block for block in inner if isinstance(block, Table)]


def plain(text: str) -> str:
    """Plotly reads tags in its labels; this makes it show them as typed."""
    return html.escape(text, quote=False)


def axis(title: str, **settings: Any) -> dict[str, Any]:
    return {"title": {"text": title, "standoff": 8}, "automargin": True, **settings}


def p_value(value: float) -> str:
    return "under 0.001" if value < 0.001 else f"{value:.2g}"


def number(value: float | None) -> str:
    return NOTHING if value is None else significant(value)


def line_chart(
    title: str,
    x_title: str,
    y_title: str,
    series: Mapping[str, Mapping[Any, float | None]],
    note: str = "",
    x_axis: Mapping[str, Any] | None = None,
    y_axis: Mapping[str, Any] | None = None,
) -> Figure:
    """Lines differ by dash and marker as well as by colour."""
    xs = sorted({x for points in series.values() for x in points})
    traces = [
        {
            "type": "scatter",
            "mode": "lines+markers" if len(points) <= 50 else "lines",
            "name": plain(name),
            "x": sorted(points),
            "y": [points[x] for x in sorted(points)],
            "line": {"color": COLOURS[n % len(COLOURS)], "dash": _DASHES[n % len(_DASHES)]},
            "marker": {"symbol": _SYMBOLS[n % len(_SYMBOLS)]},
        }
        for n, (name, points) in enumerate(series.items())
    ]
    rows = [[x, *(points.get(x) for points in series.values())] for x in xs]
    layout = {
        "xaxis": axis(x_title, **x_axis or {}),
        "yaxis": axis(y_title, **y_axis or {}),
        "showlegend": len(series) > 1,
    }
    return Figure(Table(title, [x_title, *series], rows), traces, layout, note)


def by_round(
    title: str,
    y_title: str,
    series: Mapping[str, Sequence[float | None] | Mapping[int, float | None]],
    note: str = "",
    *,
    percent: bool = False,
) -> Figure:
    """A series is by round number, or else has a value for every round."""
    points = {
        name: values if isinstance(values, Mapping) else dict(enumerate(values, start=1))
        for name, values in series.items()
    }
    longest = max((number for values in points.values() for number in values), default=0)
    x_axis = {"dtick": 1} if longest <= 12 else {}
    y_axis = {"tickformat": ".1~%"} if percent else {}
    return line_chart(title, "Round", y_title, points, note, x_axis, y_axis)
