"""An explanation's tables: Table 1 as a paper prints it, and the findings."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from fedskew_common.base.text import NOTHING
from fedskew_server.jobs.explain.result import ColumnReport, ExplainResult, Summary
from fedskew_server.jobs.explain.words import amount, digits_for, percent
from fedskew_server.pages.blocks import Table

LEGEND = (
    "A figure after ~ is an estimate, and 'few' stands for a count that is too small to leave its"
    " site. Shares are among the rows that have a value. The standardised difference is a site's"
    " distance from the other sites together, in standard deviations."
)


def table_one(
    result: ExplainResult, sites: Sequence[str] | None = None, names: Sequence[str] | None = None
) -> Table:
    """With `sites` and `names`, an excerpt of one line for each of those columns."""
    shown = list(result.clients) if sites is None else sites
    rows = {site: member.train_rows + member.test_rows for site, member in result.clients.items()}
    lines: list[list[str]] = [
        ["Rows", *(f"{n:,}" for n in (sum(rows.values()), *map(rows.__getitem__, shown)))]
    ]
    for name in result.columns if names is None else names:
        column = result.columns[name]
        summaries = [column.pooled, *map(column.by_client.get, shown)]
        title = f"{name} ({column.unit})" if column.unit else name
        each = _lines(column) if names is None else _headline(column)
        lines += [
            [f"{title}{what}", *(cell(s) if s else "withheld" for s in summaries)]
            for what, cell in each
        ]
    title = "Table 1" if names is None else "From Table 1"
    return Table(title, ["Column", "All sites", *shown], lines, main=names is None)


def findings_table(result: ExplainResult) -> Table:
    rows = [
        [
            f.kind,
            "likely fault" if f.fault else "difference",
            f.column,
            ", ".join(f.clients),
            f.size,
            f.p_value,
            f.text,
        ]
        for f in result.findings
    ]
    return Table(
        "All findings", ["Kind", "Verdict", "Column", "Sites", "Size", "p-value", "Finding"], rows
    )


_Line = tuple[str, Callable[[Summary], str]]


def _lines(column: ColumnReport) -> Iterator[_Line]:
    for category in column.categories:
        yield f" = {category}, n (%)", partial(_count, category)
    if not column.categories:
        yield from _headline(column)
        yield ", median [quartiles]", partial(_quartiles, _writer(column))
    if column.pooled.missing != 0:
        yield ", missing", _missing
    yield ", standardised difference", _difference


def _headline(column: ColumnReport) -> Iterator[_Line]:
    if not column.categories:
        yield ", mean (SD)", partial(_mean, _writer(column))
        return

    def span(category: str) -> float:
        shares = [_share_of(category, s)[1] or 0 for s in column.by_client.values()]
        return round(max(shares) - min(shares), 3)

    category = max(reversed(column.categories), key=span)
    yield f" = {category}", partial(_share, category)


def _writer(column: ColumnReport) -> Callable[[float], str]:
    (_, mean), (_, sd) = _figure(column.pooled, "mean"), _figure(column.pooled, "sd")
    return partial(amount, digits=digits_for(mean or 0, sd or 0))


def _figure(summary: Summary, name: str) -> tuple[str, Any]:
    """The mark of an estimate, and the figure."""
    exact = getattr(summary, name)
    return ("", exact) if exact is not None else ("~", getattr(summary.about, name))


def _mean(written: Callable[[float], str], summary: Summary) -> str:
    mark, mean = _figure(summary, "mean")
    return (
        NOTHING if mean is None else f"{mark}{written(mean)} ({amount(_figure(summary, 'sd')[1])})"
    )


def _quartiles(written: Callable[[float], str], summary: Summary) -> str:
    mark, quartiles = _figure(summary, "quartiles")
    if quartiles is None:
        return NOTHING
    first, median, third = map(written, quartiles)
    return f"{mark}{median} [{first}, {third}]"


def _missing(summary: Summary) -> str:
    mark, share = _figure(summary, "missing")
    return "few" if share is None else mark + percent(share)


def _share_of(category: str, summary: Summary) -> tuple[str, float | None]:
    exact = summary.shares.get(category)
    return ("", exact) if exact is not None else ("~", summary.about.shares.get(category))


def _share(category: str, summary: Summary) -> str:
    mark, share = _share_of(category, summary)
    if share is None:
        return "0%" if summary.counts[category] == 0 else "few"
    return f"~{share:.0%}" if mark else percent(share)


def _count(category: str, summary: Summary) -> str:
    count, share = summary.counts[category], _share(category, summary)
    return share if count is None else f"{count:,} ({share})"


def _difference(summary: Summary) -> str:
    difference = summary.standardised_difference
    return NOTHING if difference is None else f"{round(difference, 2) + 0:.2f}"
