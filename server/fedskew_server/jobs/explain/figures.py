"""An explanation's charts."""

from typing import Any

from fedskew_server.jobs.explain.result import ExplainResult, Forest, Histogram, Survival
from fedskew_server.pages.blocks import (
    COLOURS,
    MOST_LABELS,
    TALLEST,
    Figure,
    Table,
    axis,
    line_chart,
    plain,
)
from fedskew_server.pages.charts import forest_plot

_MOST_COLUMNS = 40
_GREY = {"color": "rgba(0, 0, 0, 0.15)", "width": 1}


def site_map(result: ExplainResult) -> Figure:
    sizes = {
        name: [
            None
            if (s := column.by_client.get(site)) is None or s.standardised_difference is None
            else abs(s.standardised_difference)
            for site in result.clients
        ]
        for name, column in result.columns.items()
    }
    names = sorted(sizes, key=lambda name: -max(size or 0 for size in sizes[name]))[:_MOST_COLUMNS]
    sites = list(map(plain, result.clients))
    trace = {
        "type": "heatmap",
        "x": sites,
        "y": list(map(plain, names)),
        "z": [sizes[name] for name in names],
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, "#f7f7f7"], [1, COLOURS[1]]],
        "texttemplate": "%{z:.1f}" if len(sites) <= 16 else "",
        "hovertemplate": "%{y} at %{x}: %{z:.2f}<extra></extra>",
        "hoverongaps": False,
        "colorbar": {"thickness": 12},
    }
    layout = {
        "xaxis": axis(
            "Site", type="category", showticklabels=len(sites) <= MOST_LABELS, showgrid=False
        ),
        "yaxis": {
            "automargin": True,
            "autorange": "reversed",
            "type": "category",
            "dtick": 1,
            "showgrid": False,
        },
        "height": min(140 + 22 * len(names), TALLEST),
    }
    note = "Each cell is a site's distance from the other sites, in standard deviations."
    note += f" These are the {_MOST_COLUMNS} columns that differ most." * (
        len(sizes) > _MOST_COLUMNS
    )
    rows = [[name, *sizes[name]] for name in names]
    table = Table("Standardised differences", ["Column", *result.clients], rows, ".2f")
    return Figure(table, [trace], layout, note, 200 + min(36 * len(sites), 460))


def overlay(name: str, histogram: Histogram, first: list[str]) -> Figure:
    """The sites in `first` get the colours, and any beyond them are grey."""
    sites = dict.fromkeys([*(s for s in first if s in histogram.by_client), *histogram.by_client])
    traces = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": plain(site),
            "x": list(map(plain, histogram.labels)),
            "y": histogram.by_client[site],
            "showlegend": at < len(COLOURS),
            "line": {"color": COLOURS[at]} if at < len(COLOURS) else _GREY,
        }
        for at, site in enumerate(sites)
    ]
    return _shares(name, histogram, traces, {"xaxis": axis(plain(name), type="category")})


def stacked(name: str, histogram: Histogram) -> Figure:
    """A bar for each site, cut by category."""
    sites = sorted(histogram.by_client, key=histogram.by_client.__getitem__)
    traces = [
        {
            "type": "bar",
            "name": plain(label),
            "x": list(map(plain, sites)),
            "y": [histogram.by_client[site][at] for site in sites],
            "marker": {"color": COLOURS[at % len(COLOURS)]},
        }
        for at, label in enumerate(histogram.labels)
    ]
    x_axis = axis("Site", type="category", showticklabels=len(sites) <= MOST_LABELS)
    return _shares(name, histogram, traces, {"xaxis": x_axis, "barmode": "stack"})


def _shares(
    name: str, histogram: Histogram, traces: list[dict[str, Any]], layout: dict[str, Any]
) -> Figure:
    y_axis = axis("Share of the site's values", tickformat=".0%", rangemode="tozero")
    rows = [[site, *shares] for site, shares in histogram.by_client.items()]
    table = Table(f"{name} by site", ["Site", *histogram.labels], rows, ".0%")
    return Figure(table, traces, layout | {"yaxis": y_axis}, "Estimated from the sites' profiles.")


def forest(found: Forest) -> Figure:
    rows = dict(sorted(found.by_client.items(), key=lambda item: item[1]))
    return forest_plot(
        found.title, "Site", found.measure, rows, no_effect=int(found.ratios), ratios=found.ratios
    )


def survival_curves(survival: Survival, time: str) -> Figure:
    curves = {"All sites": survival.pooled} | survival.by_client
    series = {
        name: {0.0: 1.0} | dict(zip(c.times, c.survival, strict=True)) for name, c in curves.items()
    }
    note = (
        "Kaplan-Meier estimates at round times, joined by straight lines. A site gives no time with"
        " too few events before it. The curve of all sites is estimated from theirs."
    )
    y_axis = {"tickformat": ".0%", "rangemode": "tozero"}
    figure = line_chart("Survival", plain(time), "Share with no event", series, note, y_axis=y_axis)
    for trace in figure.traces[len(COLOURS) :] if len(series) > 2 * len(COLOURS) else []:
        trace |= {"mode": "lines", "line": _GREY, "showlegend": False}
    figure.traces[0]["line"] = {"color": "black", "width": 4}
    return figure
