"""A figure as an SVG file, drawn by matplotlib from the traces and layout that Plotly is given.

Plotly's own export needs a browser. This knows only the part of Plotly that the figures use.
"""

import io
import textwrap
import warnings
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure as Canvas

from fedskew_server.pages.blocks import Figure
from fedskew_server.pages.svg.marks import draw_shape, draw_traces
from fedskew_server.pages.svg.scales import Scale
from fedskew_server.pages.svg.values import label, legible

_WIDTH = 7.5  # In inches, at 96 pixels each.
_LINE_HEIGHT = 0.17
_INK, _RULE = "#1c2430", "#dde1e7"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # Text stays text.
    "svg.hashsalt": "fedskew",  # Or its ids are random.
    "text.parse_math": False,
    "font.size": 9,
    "text.color": _INK,
    "grid.color": _RULE,
    "axes.axisbelow": True,
    "axes.edgecolor": _RULE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}


def figure_svg(figure: Figure) -> str:
    """With its title and note. The same figure gives the same bytes."""
    text = io.StringIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer's fonts draw the text.
        metadata = {"Title": legible(figure.table.title), "Date": None, "Creator": None}
        _canvas(figure).savefig(text, format="svg", dpi=200, metadata=metadata)
    return text.getvalue()


def _canvas(figure: Figure) -> Canvas:
    layout = figure.layout
    title = textwrap.wrap(legible(figure.table.title), 75, max_lines=3)
    note = textwrap.wrap(legible(figure.note), 115)
    height = layout.get("height", 320) / 96 + _LINE_HEIGHT * (len(title) + len(note))
    canvas = Canvas((_WIDTH, height), layout="constrained")
    canvas.suptitle("\n".join(title), x=0.01, ha="left", size=10.5, weight="bold")
    if note:
        canvas.supxlabel("\n".join(note), x=0.01, ha="left", size=8, color="#566070")
    axes = canvas.add_subplot(facecolor=layout.get("plot_bgcolor", "white"))
    x, y = (Scale(axes, name, layout.get(f"{name}axis", {}), figure.traces) for name in "xy")
    drawn = draw_traces(axes, x, y, figure)
    for shape in layout.get("shapes", []):
        draw_shape(axes, shape)
    x.finish()
    y.finish()
    named = [
        (artist, label(trace["name"]))
        for artist, trace in zip(drawn, figure.traces, strict=True)
        if "name" in trace and trace.get("showlegend", True)
    ]
    if named and layout.get("showlegend", len(figure.traces) > 1):
        artists, names = zip(*named, strict=True)
        columns = max(1, 90 // (8 + max(map(len, names))))
        axes.legend(
            artists, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False
        )
        canvas.set_figheight(height + _LINE_HEIGHT * (len(names) // columns))
    return canvas
