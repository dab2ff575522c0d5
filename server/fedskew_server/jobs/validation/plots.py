"""Whether a model's predictions were of the right size at the sites that were left out."""

from dataclasses import replace

from fedskew_common.base.text import in_words
from fedskew_common.task.scores import Score
from fedskew_server.jobs.scoring.blocks import calibration_curve
from fedskew_server.jobs.validation.result import Validation
from fedskew_server.pages.blocks import COLOURS, Figure, Table, axis, plain

_MOST_NAMED = 4


def calibration_plots(validation: Validation, known: dict[str, Score]) -> list[Figure]:
    plots = []
    if {"observed", "expected"} <= {*validation.summary.shown}:
        plots.append(_by_site(validation, known["observed"], known["expected"]))
    if validation.calibration:
        curve = calibration_curve(validation.calibration, "Calibration of all left-out rows")
        note = " Sites that are off in opposite directions can cancel out here."
        if validation.uncounted:
            note += f" It leaves out {in_words(validation.uncounted)}."
        plots.append(replace(curve, note=curve.note + note))
    return plots


def _by_site(validation: Validation, observed: Score, expected: Score) -> Figure:
    points = {
        name: (x, found.estimate, found.low, found.high)
        for name, site in validation.by_client.items()
        if (x := expected.of(site)) is not None
        and (found := validation.intervals_by_client[name].get(observed.name))
    }
    xs, ys, lows, highs = ([point[at] for point in points.values()] for at in range(4))
    furthest = sorted(points, key=lambda name: -abs(points[name][1] - points[name][0]))
    trace = {
        "type": "scatter",
        "mode": "markers+text",
        "x": xs,
        "y": ys,
        "text": [f" {plain(name)}" * (name in furthest[:_MOST_NAMED]) for name in points],
        "textposition": "middle right",
        "hovertext": list(map(plain, points)),
        "marker": {"color": COLOURS[0], "size": 8},
        "error_y": {
            "symmetric": False,
            "array": [high - y for y, high in zip(ys, highs, strict=True)],
            "arrayminus": [y - low for y, low in zip(ys, lows, strict=True)],
            "width": 0,
            "thickness": 1,
        },
    }
    low, high = min([*xs, *lows], default=0), max([*xs, *highs], default=1)
    ends = [low - (high - low) / 20, high + (high - low) / 20]
    scale = {"range": ends, "zeroline": False} | ({"tickformat": ".0%"} if observed.percent else {})
    line = dict(zip(("x0", "x1", "y0", "y1"), ends * 2, strict=True))
    layout = {
        "xaxis": axis(expected.heading, **scale),
        "yaxis": axis(observed.heading, **scale),
        "shapes": [{"type": "line", **line, "line": {"dash": "dot", "width": 1}}],
        "height": 380,
    }
    header = ["Left out", expected.heading, observed.heading, "95% from", "95% to"]
    rows = [[name, *point] for name, point in points.items()]
    note = (
        "Each point is a site, with the 95% interval of what was observed there. Above the dotted"
        " line, the predictions were too low. The sites that are furthest from it are named."
    )
    return Figure(Table("Calibration at each left-out site", header, rows), [trace], layout, note)
