"""Each column by site and pooled, as a paper's first table gives it."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from fedskew_common.queries.profiles import Distribution
from fedskew_server.jobs.explain.result import ColumnReport, Figures, Histogram, Summary
from fedskew_server.jobs.explain.spread import Column, Spread
from fedskew_server.jobs.explain.words import amount

_QUARTERS = [0.25, 0.5, 0.75]
_BINS = 12
_MOST_BARS = 12


def column_report(column: Column, sent: Mapping[str, Distribution], *, drawn: bool) -> ColumnReport:
    differences = standardised_differences(column)
    by_client = {
        site: _summary(column, spread, [sent[site]], differences.get(site))
        for site, spread in column.at.items()
    }
    return ColumnReport(
        unit=column.variable.unit,
        categories=list(column.variable.categories),
        pooled=_summary(column, column.pooled, [sent[site] for site in column.at], None),
        by_client=by_client,
        histogram=_histogram(column) if drawn and column.held else None,
    )


def standardised_differences(column: Column) -> dict[str, float]:
    """Of each site from the others: the gap in means over the root of the two variances' mean."""
    held = {site: spread for site, spread in column.at.items() if spread.clear}
    if len(held) < 2:
        return {}
    n = np.array([[spread.present] for spread in held.values()])
    if column.variable.categories:
        means = np.array([list(spread.named.values()) for spread in held.values()]) / n
        variances = means * (1 - means)
    else:
        means, sds = np.array([[[s.mean], [s.sd]] for s in held.values()]).transpose(1, 0, 2)
        means, variances = means - np.median(means), sds**2
    rest = n.sum() - n
    others = ((n * means).sum(axis=0) - n * means) / rest
    squares = n * (variances + means**2)
    spread = np.sqrt(
        (variances + np.maximum((squares.sum(axis=0) - squares) / rest - others**2, 0)) / 2
    )
    gaps = np.where(np.abs(means - others) > 1e-12 * np.abs(means).max(), means - others, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = np.where(gaps == 0, 0, gaps / np.where(spread > 1e-7 * np.abs(gaps), spread, 0))
    largest = np.abs(sizes).max(axis=1) if column.variable.categories else sizes[:, 0]
    return dict(zip(held, largest.tolist(), strict=True))


def _summary(
    column: Column, spread: Spread, sent: list[Distribution], difference: float | None
) -> Summary:
    missing = _total([_exact_counts(one)[-1] for one in sent])
    exact: dict[str, Any] = {"missing": None if missing is None else missing / spread.rows}
    about: dict[str, Any] = {}
    # A share made up for a few rows would pass for a count.
    if missing is None and any(one.counts[-1] for one in sent):
        about["missing"] = spread.missing / spread.rows
    if levels := _levels(column):
        counts = {v: _total([_count_of(v, one, column) for one in sent]) for v in levels}
        present = 0 if missing is None else round(spread.rows) - missing
        shares = {v: n / present if n is not None and present else None for v, n in counts.items()}
        exact["counts"] = {column.written(v): n for v, n in counts.items()}
        exact["shares"] = {column.written(v): share for v, share in shares.items()}
        about["shares"] = {
            column.written(v): spread.named[v] / spread.present
            for v in levels
            if shares[v] is None and spread.clear and spread.named.get(v, 0) > spread.doubt
        }
    if spread.present and not column.variable.categories:
        known = not spread.doubt and all(one.mean is not None or not one.runs for one in sent)
        if known or spread.clear:
            (exact if known else about).update(mean=spread.mean, sd=spread.sd)
        if len(sent) > 1:
            about["quartiles"] = tuple(spread.quantiles(_QUARTERS)) if spread.clear else None
        else:
            (about if spread.doubt else exact)["quartiles"] = sent[0].quartiles
    finite = difference if difference is None or math.isfinite(difference) else None
    return Summary(
        rows=round(spread.rows), **exact, about=Figures(**about), standardised_difference=finite
    )


def _levels(column: Column) -> list[float]:
    return list(map(float, range(len(column.variable.categories)))) or sorted(column.levels)


def _count_of(level: float, sent: Distribution, column: Column) -> int | None:
    counts = _exact_counts(sent)
    if column.variable.categories:
        return counts[1 + int(level)]
    if level in sent.values:
        return counts[1 + sent.values.index(level)]
    return 0 if counts[0] == 0 else None


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def _exact_counts(sent: Distribution) -> list[int | None]:
    """Without the cell that holds the withheld ones too."""
    counts = list(sent.counts)
    if None in counts:
        counts[next(at for at, count in enumerate(counts) if count)] = None
    return counts


def _histogram(column: Column) -> Histogram:
    if levels := sorted(column.levels[:_MOST_BARS]):
        labels = list(map(column.written, levels))
        rows = {site: [s.named.get(v, 0) for v in levels] for site, s in column.held.items()}
    else:
        # Every site's middle is in the range, whatever its units.
        ends = np.array([s.quantiles([0.05, 0.95]) for s in column.held.values()])
        edges = np.unique(np.linspace(ends.min(), ends.max(), _BINS - 1))
        between = [f"{amount(low)} to {amount(high)}" for low, high in pairwise(edges)]
        labels = [f"up to {amount(edges[0])}", *between, f"over {amount(edges[-1])}"]
        limits = np.array([-np.inf, *edges, np.inf])
        rows = {site: np.diff(s.rows_up_to(limits)).tolist() for site, s in column.held.items()}
    shares = {site: [round(n / column.at[site].present, 3) for n in rows[site]] for site in rows}
    return Histogram(labels=labels, by_client=shares)
