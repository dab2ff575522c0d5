"""Charts that several kinds of job draw."""

import math
from collections.abc import Mapping
from typing import Any

from fedskew_server.pages.blocks import COLOURS, MOST_LABELS, TALLEST, Figure, Table, axis, plain

Interval = tuple[float, float, float]
"""An estimate, and the low and high end of its interval."""

_MOST_NAMED = 70  # In small type, on one printed page.


def forest_plot(
    title: str,
    row_title: str,
    x_title: str,
    rows: Mapping[str, Interval],
    *,
    no_effect: float | None = None,
    ratios: bool = False,
    percent: bool = False,
    note: str = "",
    overall: Mapping[str, Interval] = {},
) -> Figure:
    """One line for each row. `ratios` are drawn on a log scale, and a rule marks `no_effect`.

    Many rows are sorted by their estimates. Those of `overall` come last, and stand out.
    """
    many, named = len(rows) > MOST_LABELS, len(rows) <= _MOST_NAMED
    rows = dict(sorted(rows.items(), key=lambda row: row[1])) if many else rows
    step = 1 if named else len(rows) / 20  # Room for a name, in rows.
    places = list(range(len(rows)))
    last_places = [len(rows) - 1 + step * (n + 1.5) for n in range(len(overall))]
    traces = [_lines(rows, places, COLOURS[0], "square", 8 if not many else 6 if named else 3)]
    traces += [_lines(overall, last_places, COLOURS[1], "diamond", 11)] * bool(overall)
    ticks = dict(zip(places, rows, strict=True)) if named else {}
    names = [*ticks.items(), *zip(last_places, overall, strict=True)]
    y_axis = axis(
        "" if named else f"{len(rows)} sites, lowest first",
        tickvals=[place for place, _ in names],
        ticktext=[plain(name) for _, name in names],
        range=[max([0, *places, *last_places]) + 0.7 * step, -0.7 * step],
        zeroline=False,
        **({"tickfont": {"size": 10}, "showgrid": False} if many and named else {}),
    )
    rule = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 1, "dash": "dot"}}
    ends = [end for row in (*rows.values(), *overall.values()) for end in row]
    scale = _log_scale([*ends, no_effect or 1]) if ratios else {"tickformat": ".1~%" * percent}
    layout = {
        "xaxis": axis(plain(x_title), zeroline=False, **scale),
        "yaxis": y_axis,
        "shapes": [] if no_effect is None else [rule | {"x0": no_effect, "x1": no_effect}],
        "height": min(90 + 22 * len(names), TALLEST) if named else 420,
        "showlegend": False,
    }
    header = [row_title, x_title, "95% interval, from", "95% interval, to"]
    listed = [[name, *values] for name, values in (*rows.items(), *overall.items())]
    return Figure(Table(title, header, listed), traces, layout, note)


def _log_scale(values: list[float]) -> dict[str, Any]:
    """Plotly's own ticks run into each other, so these are the finest of which a few span it."""
    powers = [math.log10(value) for value in values if value > 0]
    low, high = min(powers), max(powers)
    scale = {"type": "log", "tickformat": ".3~r", "tickangle": 0}
    if high - low < 0.7:
        return scale | {"nticks": 5}
    decades = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / 5))
    leading = (1, 2, 5) if high - low < 2 else (1, 3) if high - low < 3 else (1,)
    ticks = [digit * 10.0**power for power in decades for digit in leading]
    return scale | {"tickvals": ticks, "ticktext": [f"{tick:g}" for tick in ticks]}


def _lines(
    rows: Mapping[str, Interval], places: list[Any], colour: str, symbol: str, size: int
) -> dict[str, Any]:
    return {
        "type": "scatter",
        "mode": "markers",
        "x": [estimate for estimate, _, _ in rows.values()],
        "y": places,
        "hovertext": [
            f"{plain(name)}: {estimate:.3g} ({low:.3g} to {high:.3g})"
            for name, (estimate, low, high) in rows.items()
        ],
        "hoverinfo": "text",
        "marker": {"color": colour, "symbol": symbol, "size": size},
        "error_x": {
            "symmetric": False,
            "array": [high - estimate for estimate, _, high in rows.values()],
            "arrayminus": [estimate - low for estimate, low, _ in rows.values()],
            "width": 0,
            "thickness": size / 4,
        },
    }
