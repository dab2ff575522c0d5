"""A measurement: the verdict first, then the evidence for it."""

import math
import statistics
from collections.abc import Mapping
from typing import Any

from fedskew_common.stats.skew.metrics import PAPER_HIGH, PAPER_LOW
from fedskew_common.task.scores import Score
from fedskew_common.task.targets import DEFAULT_TARGET, find_target
from fedskew_server.jobs.kind import Timeline
from fedskew_server.jobs.measure.result import MeasureResult
from fedskew_server.pages.blocks import (
    COLOURS,
    MOST_LABELS,
    NO_VALUE,
    TALLEST,
    Block,
    Facts,
    Figure,
    Section,
    Table,
    Text,
    axis,
    number,
    p_value,
    plain,
)

_NO_KIND = {"differ": "unclear", "alike": "none", "undecided": "none shown"}
# Brewer's yellow, green and blue. It lightens evenly, and no part of it is grey.
_DARK_TO_LIGHT = [
    [at / 6, colour]
    for at, colour in enumerate(
        ["#0c2c84", "#225ea8", "#1d91c0", "#41b6c4", "#7fcdbb", "#c7e9b4", "#ffffcc"]
    )
]
_UNBOUNDED = (
    "An earlier fedskew wrote these sentences, without checking how large a gap it could have"
    " missed. They do not show that any clients are alike. Measure again to find out."
)


def measurement_sections(result: MeasureResult) -> list[Section]:
    first, *rest = result.summary
    facts = {
        "Verdict": result.verdict,
        "p-value": p_value(result.p_value),
        "Dataskew": number(result.dataskew),
        "Noise floor": number(result.noise_floor),
        **({"NIRo": number(result.niro)} if result.accuracy else {}),
        "Kind of skew": ", ".join(result.kinds_in_words) or _NO_KIND[result.verdict],
    }
    verdict: list[Block] = [Text(first, "lead"), *map(Text, rest), Facts(facts)]
    if result.margin is None:
        verdict.insert(0, Text(_UNBOUNDED, "warning"))
    matrix = heat_map(result.scores, result.score_kinds[0], result.groups, result.outliers)
    advice, citation = Text(result.paper_advice, "note"), Text(result.citation, "code")
    return [
        Section("Verdict", [*verdict, *(Text(warning, "warning") for warning in result.warnings)]),
        Section("Whose models transfer", [matrix, *_groups(result)]),
        Section("Dataskew", [_scale(result), advice, citation]),
        *([Section("NIRo", [_niro(result)])] if result.accuracy else []),
    ]


def traveling(timeline: Timeline) -> list[Section]:
    if not (origins := timeline.get("origin")):
        return []
    main = find_target(origins[0].get("target", DEFAULT_TARGET)).scores[0]
    scores = {origin["origin"]: origin[main.name] for origin in origins if origin[main.name]}
    return [Section("Models traveling", [heat_map(scores, main, [], [])])] if scores else []


def _scale(result: MeasureResult) -> Figure:
    """On a square-root axis, which has room for both 0.02 and 10, and for 0."""
    low, high = result.interval
    largest = max(*result.by_origin.values(), high, result.noise_floor or 0)
    roomy = max(1.5 * PAPER_HIGH if result.accuracy else 1, 1.2 * largest)
    top = max(min(roomy, len(result.clients)), largest)  # Dataskew cannot pass their number.
    ticks = [tick for tick in (0, 0.1, 0.5, 1, 2, 3, 5, 10, 20, 50, 100, 500) if tick <= top]

    def marks(row: str, values: Mapping[str, float], **marker: Any) -> dict[str, Any]:
        return {
            "type": "scatter",
            "mode": "markers",
            "x": [math.sqrt(value) for value in values.values()],
            "y": [row] * len(values),
            "hovertext": [f"{plain(name)}: {value:.3f}" for name, value in values.items()],
            "hoverinfo": "text",
            "cliponaxis": False,
            "marker": marker,
        }

    floor = {} if result.noise_floor is None else {"Noise floor": result.noise_floor}
    interval = {"95% interval, from": low, "95% interval, to": high}
    traces = [
        marks("Noise floor", floor, symbol="x", size=11, color="black"),
        marks("Each origin", result.by_origin, size=10, color=COLOURS[0], opacity=0.6),
        marks("Median", interval) | {"mode": "lines", "line": {"color": COLOURS[1], "width": 3}},
        marks("Median", {"Median": result.dataskew}, symbol="diamond", size=15, color=COLOURS[1]),
    ]
    bands = {"low": (0, PAPER_LOW), "middle": (PAPER_LOW, PAPER_HIGH), "high": (PAPER_HIGH, top)}
    shapes = [
        {
            "type": "rect",
            "x0": math.sqrt(start),
            "x1": math.sqrt(end),
            "yref": "paper",
            "y0": 0,
            "y1": 1,
            "layer": "below",
            "line": {"width": 0},
            "fillcolor": f"rgba(0, 0, 0, {0.02 + 0.05 * n})",
            "label": {"text": name, "textposition": "top center", "font": {"size": 11}},
        }
        for n, (name, (start, end)) in enumerate(bands.items())
        if result.accuracy and start < top  # The paper's bands hold for no other score.
    ]
    x_axis = axis(
        "Dataskew (square-root scale)",
        range=[0, math.sqrt(top)],
        tickvals=[math.sqrt(tick) for tick in ticks],
        ticktext=[f"{tick:g}" for tick in ticks],
        tickangle=0,
        showgrid=False,
    )
    y_axis = {"automargin": True, "type": "category", "range": [-0.5, len(floor) + 1.9]}
    y_axis["ticklabelstandoff"] = 8
    values = {"Median": result.dataskew, **interval, **floor}
    rows = [*values.items(), *((f"Origin {name}", v) for name, v in result.by_origin.items())]
    return Figure(
        Table("Dataskew against its noise floor", ["What", "Dataskew"], rows),
        traces,
        {"xaxis": x_axis, "yaxis": y_axis, "shapes": shapes, "height": 230, "showlegend": False},
        "Identical clients stay below the noise floor 95% of the time.",
    )


def heat_map(
    scores: Mapping[str, Mapping[str, float]],
    score: Score,
    groups: list[list[str]],
    outliers: list[str],
) -> Figure:
    """Ordered by group, with outliers last and starred. Too many to name are ordered by score."""
    blocks = sorted(groups, key=lambda group: group[0] in outliers)
    blocks = blocks or [sorted({client for row in scores.values() for client in row})]
    if crowded := sum(map(len, blocks)) > MOST_LABELS:
        blocks = [
            sorted(block, key=lambda c: -score.sign * _mean_at(c, scores)) for block in blocks
        ]
    clients = [client for block in blocks for client in block]
    origins = sorted(scores, key=lambda o: clients.index(o) if o in clients else len(clients))
    cells = [[scores[origin].get(client) for client in clients] for origin in origins]
    brief, exact = (".0%", ".1%") if score.percent else (".2f" if score.high == 1 else ".3r", ".4r")

    def names(shown: list[str]) -> dict[str, Any]:
        few = len(shown) <= MOST_LABELS
        at = [n for n, name in enumerate(shown) if few or name in outliers][:MOST_LABELS]
        labels = [plain(shown[n]) + " \N{BLACK STAR}" * (shown[n] in outliers) for n in at]
        return {"tickvals": at, "ticktext": labels, "showgrid": False, "zeroline": False}

    trace = {
        "type": "heatmap",
        "z": cells,
        **({"zmin": 0, "zmax": 1} if score.high == 1 else {}),
        "reversescale": score.sign < 0,  # Light is good.
        "colorscale": _DARK_TO_LIGHT,
        "hovertext": [[f"{plain(o)} at {plain(c)}" for c in clients] for o in origins],
        "hovertemplate": f"%{{hovertext}}: %{{z:{exact}}}<extra></extra>",
        "texttemplate": f"%{{z:{brief}}}" if len(clients) <= 16 else "",
        "colorbar": {"title": {"text": score.heading}, "tickformat": brief, "thickness": 12},
    }
    names_room = 8 * max(map(len, clients))  # In pixels.
    edges = [clients.index(block[0]) - 0.5 for block in blocks[1:]]
    line = {
        "type": "line",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"color": "white", "width": 3},
    }
    layout = {
        "xaxis": axis(
            f"Scored at ({len(clients)} clients)",
            tickangle=30 if len(clients) > 6 else "auto",
            **names(clients),
        ),
        "plot_bgcolor": NO_VALUE,
        "yaxis": axis("Trained at (origin)", autorange="reversed", **names(origins)),
        "shapes": [line | {"x0": edge, "x1": edge} for edge in edges],
        "height": min(110 + names_room // 2 + max(30 * len(origins), 180), TALLEST),
    }
    rows = [[origin, *row] for origin, row in zip(origins, cells, strict=True)]
    note = "Each row is one model. With no skew, a row has one colour throughout."
    note += " White lines part the groups." * bool(edges) + " A star marks an outlier." * bool(
        outliers
    )
    note += " The clients where models do best come first." * crowded
    note += " Grey is no score." * any(None in row for row in cells)
    title = f"{score.heading} of each origin's model at each client"
    table = Table(title, ["Origin", *clients], rows, ".0%" if score.percent else None, main=True)
    width = 0 if crowded else 110 + names_room + min(40 * len(clients), 500)
    return Figure(table, [trace], layout, note, width)


def _mean_at(client: str, scores: Mapping[str, Mapping[str, float]]) -> float:
    return statistics.fmean([row[client] for row in scores.values() if client in row] or [0])


def _groups(result: MeasureResult) -> list[Block]:
    groups = [group for group in result.groups if group[0] not in result.outliers]
    rows = [[f"Group {n}", ", ".join(group)] for n, group in enumerate(groups, start=1)]
    rows = (rows if len(rows) > 1 else []) + [
        ["Conflicting labels" if name in result.conflicts else "Outlier", name]
        for name in result.outliers
    ]
    return [Table("Groups and outliers", ["Group", "Clients"], rows)] if rows else []


def _niro(result: MeasureResult) -> Figure:
    parts = {
        "NIRo": result.niro,
        "Label part": result.niro_label,
        "Quantity part": result.niro_quantity,
    }
    trace = {
        "type": "bar",
        "orientation": "h",
        "y": list(parts),
        "x": [max(value or 0, 0.001) for value in parts.values()],  # No bar, no label.
        "text": ["withheld" if value is None else number(value) for value in parts.values()],
        "textposition": "outside",
        "marker": {"color": [COLOURS[1], COLOURS[0], COLOURS[0]]},
    }
    layout = {
        "xaxis": axis("From even (0) to uneven (1)", range=[0, 1.15], dtick=0.25),
        "yaxis": {"automargin": True, "autorange": "reversed"},
        "height": 190,
    }
    note = (
        "NIRo says how far labels and sizes are from even. It cannot see features, and it is high"
        " for identical clients with a rare class."
    )
    return Figure(
        Table("NIRo and its parts", ["Part", "Value"], list(parts.items())), [trace], layout, note
    )
