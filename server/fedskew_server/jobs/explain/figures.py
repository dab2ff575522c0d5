"""An explanation's charts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedskew_server.jobs.explain.result import ExplainResult, Forest, Histogram, Survival
from fedskew_server.pages.blocks import (
    COLOURS,
    MOST_LABELS,
    NO_VALUE,
    TALLEST,
    Figure,
    Table,
    axis,
    line_chart,
    plain,
)
from fedskew_server.pages.charts import forest_plot

_MOST_COLUMNS = 40
_MOST_PICKED_OUT = 4
_GREY = {"color": "rgba(110, 120, 135, 0.25)", "width": 1}
_TINTS = ["#99c7e0", "#eebf99", "#99d8c7", "#ebc9dc", "#f0e442", "#332288", "#999999"]
"""For categories beyond the colours."""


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
        "xaxis": _sites_axis(len(sites), "by name"),
        "plot_bgcolor": NO_VALUE,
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
    note += " From 1 up, the colour is the same."
    note += " Grey is unknown." * any(None in sizes[name] for name in names)
    note += f" These are the {_MOST_COLUMNS} columns that differ most." * (
        len(sizes) > _MOST_COLUMNS
    )
    rows = [[name, *sizes[name]] for name in names]
    table = Table("Standardised differences", ["Column", *result.clients], rows, ".2f")
    width = 200 + min(36 * len(sites), 460) if len(sites) <= MOST_LABELS else 0
    return Figure(table, [trace], layout, note, width)


def _sites_axis(sites: int, order: str) -> dict[str, Any]:
    named = sites <= MOST_LABELS
    title = "Site" if named else f"{sites} sites, {order}"
    return axis(title, type="category", showticklabels=named, showgrid=False, ticks="")


def _site_lines(
    points: Mapping[str, tuple[Sequence[Any], Sequence[float]]], sites: list[str], first: list[str]
) -> list[dict[str, Any]]:
    """Of a few sites, each has its colour in every figure. Of many, only those in `first` do."""
    if len(sites) > len(COLOURS):
        sites = [site for site in dict.fromkeys(first) if site in points][:_MOST_PICKED_OUT]
    colours = dict(zip(sites, COLOURS, strict=False))
    grey = [site for site in points if site not in colours]

    def line(site: str, **style: Any) -> dict[str, Any]:
        x, y = points[site]
        trace = {"type": "scatter", "mode": "lines", "x": x, "y": y, "name": plain(site)}
        return trace | {"hovertext": plain(site), "hoverinfo": "text+x+y"} | style

    others = "Other sites" if colours else "Each site"
    return [  # The grey lie beneath.
        *(line(site, line=_GREY, name=others, showlegend=site == grey[0]) for site in grey),
        *(line(site, line={"color": colours[site]}) for site in colours if site in points),
    ]


def overlay(name: str, histogram: Histogram, sites: list[str], first: list[str]) -> Figure:
    """`sites` are all of the job's, and `first` those to pick out."""
    bins = list(map(plain, histogram.labels))
    points = {site: (bins, shares) for site, shares in histogram.by_client.items()}
    layout = {"xaxis": axis(plain(name), type="category", tickangle=40), "height": 380}
    figure = _shares(name, histogram, _site_lines(points, sites, first), layout)
    return replace(figure, min_width=100 + 32 * len(bins))


def stacked(name: str, histogram: Histogram) -> Figure:
    """A bar for each site, cut by category."""
    sites, colours = list(histogram.by_client), [*COLOURS, *_TINTS]
    if crowded := len(sites) > MOST_LABELS:
        sites.sort(key=histogram.by_client.__getitem__)
    traces = [
        {
            "type": "bar",
            "name": plain(label),
            "x": list(map(plain, sites)),
            "y": [histogram.by_client[site][at] for site in sites],
            "marker": {"color": colours[at % len(colours)]},
        }
        for at, label in enumerate(histogram.labels)
    ]
    x_axis = _sites_axis(len(sites), plain(f"by the share that is {histogram.labels[0]}"))
    layout = {"xaxis": x_axis, "barmode": "stack", "bargap": 0 if crowded else 0.2}
    return _shares(name, histogram, traces, layout)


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


def survival_curves(survival: Survival, time: str, sites: list[str], first: list[str]) -> Figure:
    """`sites` and `first` are as for `overlay`."""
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
    points = {
        site: (list(series[site]), list(series[site].values())) for site in survival.by_client
    }
    pooled = figure.traces[0] | {"mode": "lines", "line": {"color": "black", "width": 4}}
    return replace(figure, traces=[*_site_lines(points, sites, first), pooled])
