"""Plotly's traces and shapes, drawn on matplotlib's axes."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from fedskew_server.pages.blocks import COLOURS, Figure
from fedskew_server.pages.svg.scales import Scale
from fedskew_server.pages.svg.values import POINTS, colour, formatted, label

Trace = Mapping[str, Any]

_DASHES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-."}
_SYMBOLS = {"circle": "o", "square": "s", "diamond": "D", "triangle-up": "^", "x": "X"}
_MOST_VECTOR_CELLS = 5000


def draw_traces(axes: Axes, x: Scale, y: Scale, figure: Figure) -> list[Any]:
    """For each trace, what a legend would show."""
    drawn = []
    stacks: dict[float, float] = {}
    for trace in figure.traces:
        if trace["type"] == "bar":
            stacked = figure.layout.get("barmode") == "stack"
            width = 1 - figure.layout.get("bargap", 0.2)
            drawn.append(_bars(axes, x, y, trace, width, stacks if stacked else {}))
        else:
            drawn.append(
                {"scatter": _scatter, "heatmap": _heat_map}[trace["type"]](axes, x, y, trace)
            )
    return drawn


def draw_shape(axes: Axes, shape: Trace) -> None:
    """A band or a rule from top to bottom, or a line between two points."""
    left, right = shape["x0"], shape["x1"]
    if shape["type"] == "rect":
        axes.axvspan(left, right, color=colour(shape["fillcolor"]), linewidth=0, zorder=0)
        place = axes.get_xaxis_transform()
        name = label(shape["label"]["text"])
        axes.text((left + right) / 2, 0.98, name, transform=place, ha="center", va="top", size=8)
    elif shape.get("yref") == "paper":
        axes.axvline(left, **_stroke(shape["line"], "#444444"))
    else:
        axes.plot([left, right], [shape["y0"], shape["y1"]], **_stroke(shape["line"], "#444444"))


def _stroke(line: Trace, default_colour: str) -> dict[str, Any]:
    return {
        "color": colour(line.get("color", default_colour)),
        "linewidth": POINTS * line.get("width", 2),
        "linestyle": _DASHES[line.get("dash", "solid")],
    }


def _scatter(axes: Axes, x: Scale, y: Scale, trace: Trace) -> Any:
    marker, xs, ys = trace.get("marker", {}), x.places(trace["x"]), y.places(trace["y"])
    stroke = _stroke(trace.get("line", {}), marker.get("color", COLOURS[0]))
    if "lines" not in trace["mode"]:
        stroke["linestyle"] = "none"
    if "text" in trace["mode"]:
        for text, *place in zip(trace["text"], xs, ys, strict=True):
            axes.text(place[0], place[1], label(text), va="center", size=9)
    for name in "xy":
        if bars := trace.get(f"error_{name}"):
            # Rounding can leave an estimate a hair outside its interval.
            lengths: dict[str, Any] = {f"{name}err": np.abs([bars["arrayminus"], bars["array"]])}
            axes.errorbar(
                xs,
                ys,
                fmt="none",
                ecolor=stroke["color"],
                elinewidth=POINTS * bars.get("thickness", 2),
                **lengths,
            )
    return axes.plot(
        xs,
        ys,
        **stroke,
        marker=_SYMBOLS[marker.get("symbol", "circle")] if "markers" in trace["mode"] else "",
        markersize=POINTS * marker.get("size", 6),
        markeredgewidth=0,
        alpha=marker.get("opacity"),
        clip_on=trace.get("cliponaxis", True)
        or not xs,  # Unclipped and empty, it upsets the layout.
    )[0]


def _bars(
    axes: Axes, x: Scale, y: Scale, trace: Trace, width: float, stacks: dict[float, float]
) -> Any:
    """`stacks` is how high the bars at each place reach so far."""
    places, sizes, draw = x.places(trace["x"]), y.places(trace["y"]), axes.bar
    if trace.get("orientation") == "h":
        places, sizes, draw = sizes, places, axes.barh  # type: ignore[assignment]
    starts = [stacks.get(place, 0) for place in places]
    stacks.update(zip(places, np.add(starts, np.nan_to_num(sizes)), strict=True))
    bars = draw(places, sizes, width, starts, color=trace["marker"]["color"])
    if "text" in trace:
        axes.bar_label(bars, list(map(label, trace["text"])), padding=3)
    return bars


def _heat_map(axes: Axes, x: Scale, y: Scale, trace: Trace) -> Any:
    cells = np.array(trace["z"], dtype=float)
    colours = LinearSegmentedColormap.from_list("", list(map(tuple, trace["colorscale"])))
    mesh = axes.pcolormesh(
        np.arange(cells.shape[1] + 1) - 0.5,
        np.arange(cells.shape[0] + 1) - 0.5,
        cells,
        cmap=colours.reversed() if trace.get("reversescale") else colours,
        vmin=trace.get("zmin"),
        vmax=trace.get("zmax"),
        rasterized=cells.size > _MOST_VECTOR_CELLS,
    )
    key = trace["colorbar"]
    axes.figure.colorbar(
        mesh,
        label=label(key.get("title", {}).get("text", "")),
        format=lambda value, _: formatted(value, key.get("tickformat", "")),
        fraction=0.03,
        pad=0.02,
    )
    if template := re.fullmatch(r"%\{z:(.+)\}", trace["texttemplate"]):
        lightness = mesh.to_rgba(cells)[..., :3] @ [0.299, 0.587, 0.114]
        for row, column in np.argwhere(~np.isnan(cells)):
            text = formatted(cells[row, column], template[1])
            ink = "black" if lightness[row, column] > 0.5 else "white"
            axes.text(column, row, text, color=ink, ha="center", va="center", size=8)
    return mesh
