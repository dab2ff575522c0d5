"""Charts that several kinds of job draw."""

from collections.abc import Mapping

from fedskew_server.pages.blocks import COLOURS, Figure, Table, axis, plain

Interval = tuple[float, float, float]
"""An estimate, and the low and high end of its interval."""


def forest_plot(
    title: str,
    row_title: str,
    x_title: str,
    rows: Mapping[str, Interval],
    *,
    no_effect: float | None = None,
    ratios: bool = False,
    note: str = "",
) -> Figure:
    """One line for each row. `ratios` are drawn on a log scale, and a rule marks `no_effect`."""
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": [estimate for estimate, _, _ in rows.values()],
        "y": [plain(name) for name in rows],
        "marker": {"color": COLOURS[0], "symbol": "square", "size": 8},
        "error_x": {
            "symmetric": False,
            "array": [high - estimate for estimate, _, high in rows.values()],
            "arrayminus": [estimate - low for estimate, low, _ in rows.values()],
            "width": 0,
        },
    }
    rule = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 1, "dash": "dot"}}
    # Without a format, a log axis labels both 0.5 and 5 as "5".
    scale = {"type": "log", "tickformat": ".3~r", "tickangle": 0} if ratios else {"type": "linear"}
    layout = {
        "xaxis": axis(plain(x_title), zeroline=False, **scale),
        "yaxis": {"automargin": True, "autorange": "reversed", "type": "category", "dtick": 1},
        "shapes": [] if no_effect is None else [rule | {"x0": no_effect, "x1": no_effect}],
        "height": 90 + 22 * len(rows),
        "showlegend": False,
    }
    header = [row_title, x_title, "95% interval, from", "95% interval, to"]
    table = Table(title, header, [[name, *values] for name, values in rows.items()])
    return Figure(table, [trace], layout, note)
