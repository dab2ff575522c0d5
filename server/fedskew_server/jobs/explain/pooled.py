"""A secure explanation: the columns of all sites together, from two masked sums."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fedskew_common.base.text import in_words
from fedskew_common.models.weights import Weights
from fedskew_common.queries.pooled_columns import FIGURES, STEPS, PoolColumns
from fedskew_common.queries.spread import FEW_VAGUE
from fedskew_common.stats.arrays import Floats
from fedskew_common.task.variables import Variable, variables_of
from fedskew_server.federation.calls import Answer, Call
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import Roster
from fedskew_server.federation.sums import Term, Terms
from fedskew_server.jobs.explain.result import ColumnReport, ExplainResult, Figures, Summary
from fedskew_server.jobs.explain.spec import ExplainSpec

_REACH = 2  # Deviations. By Cantelli's inequality, no quartile is further from the mean.
_NOT_COMPARED = (
    "The sites were not compared, so this cannot tell whether they differ or have faults. That"
    " takes each site's own profile, which --secure hides. Leave --secure out to compare them."
)


def pooled_explanation(
    federation: Federation, roster: Roster, spec: ExplainSpec, job: str
) -> ExplainResult:
    variables, request = variables_of(roster.task), PoolColumns(setup=roster.setup)
    add_up = partial(_sum, federation, variables)
    least = federation.enough_of(len(roster.sites))
    sums, sites = federation.insist(partial(add_up, request, list(roster.sites), least))
    figures = [{key: float(sums[key][at]) for key in FIGURES} for at in range(len(variables))]
    ranges = {
        at: (mean - _REACH * sd, mean + _REACH * sd)
        for at, own in enumerate(figures)
        if _clear(own) and not variables[at].categories
        for mean, sd in [_moments(own)]
    }
    quartiles = {}
    if ranges:
        request = PoolColumns(setup=roster.setup, ranges=ranges)
        counted, _ = federation.insist(partial(add_up, request, sites, len(sites)))
        for (at, ends), rows in zip(ranges.items(), counted["up_to"], strict=True):
            quartiles[at] = _quartiles(ends, rows / figures[at]["present"])
    columns = {
        variable.name: ColumnReport(
            unit=variable.unit,
            categories=list(variable.categories),
            pooled=_summary(variable, figures[at], sums, at, quartiles.get(at)),
            by_client={},
        )
        for at, variable in enumerate(variables)
        if figures[at]["sites"]
    }
    notes = [_NOT_COMPARED]
    if some := [v.name for at, v in enumerate(variables) if figures[at]["sites"] < len(sites)]:
        notes.append(
            f"Some sites withhold {in_words(some)}, for too few rows or by policy. Pooled figures"
            " are over the sites that describe the column."
        )
    fields = roster.result_fields(job, federation)
    fields["clients"] = {site: fields["clients"][site] for site in sites}
    nothing: dict[str, Any] = {"findings": [], "costs": [], "fixes": {}, "mended": []}
    return ExplainResult(
        **fields, **nothing, columns=columns, survival=None, notes=notes, settings=spec
    )


def _sum(
    federation: Federation,
    variables: list[Variable],
    request: PoolColumns,
    sites: list[str],
    least: int,
) -> tuple[Weights, list[str]]:
    call, answered = Call(request, returns={"sums": request.layout(variables)}), []

    def terms(answer: Answer) -> Terms:
        answered.append(answer.client)
        return {"": Term(call.terms(answer))}

    return federation.sum(dict.fromkeys(sites, call), least, terms=terms).total(), answered


def _clear(own: Mapping[str, float]) -> bool:
    return own["present"] > 0 and own["vague"] <= FEW_VAGUE * own["present"]


def _moments(own: Mapping[str, float]) -> tuple[float, float]:
    mean = own["total"] / own["present"]
    squares = own["squares"] - own["total"] * mean
    # Below this, it is a constant column's rounding error.
    varies = squares > 1e-14 * own["squares"]
    return mean, math.sqrt(squares / max(own["present"] - 1, 1)) if varies else 0


def _quartiles(ends: tuple[float, float], shares: Floats) -> tuple[float, ...]:
    """Each is the roundest number in its step, which for whole numbers is the true one."""
    steps, found = np.linspace(*ends, STEPS + 1), []
    for at in np.searchsorted(shares, [0.25, 0.5, 0.75]).clip(1, STEPS):
        low, high = float(steps[at - 1]), float(steps[at])
        rounded = (round((low + high) / 2, decimals) for decimals in range(-40, 60))
        found.append(next((value for value in rounded if low <= value <= high), high))
    return tuple(found)


def _summary(
    variable: Variable, own: Mapping[str, float], sums: Weights, at: int, quartiles: Any
) -> Summary:
    """By the rules of `table_one`: a figure is exact only if it is so at every site."""
    exact: dict[str, Any] = {}
    about: dict[str, Any] = {"quartiles": quartiles}
    if not own["inexact_missing"] or own["some_missing"]:
        (about if own["inexact_missing"] else exact)["missing"] = own["missing"] / own["rows"]
    if variable.categories:
        exact, about["shares"] = exact | {"counts": {}, "shares": {}}, {}
        cells = zip(variable.categories, sums[f"counts {at}"], sums[f"inexact {at}"], strict=True)
        for category, rows, inexact in cells:
            sure = own["present"] and not (inexact or own["inexact_missing"])
            exact["counts"][category] = None if inexact else round(rows)
            exact["shares"][category] = rows / own["present"] if sure else None
            if not sure and _clear(own) and rows > own["doubt"]:
                about["shares"][category] = rows / own["present"]
    elif own["present"] and (_clear(own) or not own["inexact_mean"]):
        mean, sd = _moments(own)
        (about if own["inexact_mean"] else exact).update(mean=mean, sd=sd)
    return Summary(rows=round(own["rows"]), **exact, about=Figures(**about))
