"""Differences in one column by itself: how often it is missing, and how its values lie."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from fedskew_common.stats.arrays import Floats
from fedskew_server.jobs.explain.findings.questions import (
    Comparison,
    Question,
    Standing,
    of_estimates,
    of_shares,
    side_by_side,
)
from fedskew_server.jobs.explain.result import Finding, FindingKind
from fedskew_server.jobs.explain.spread import Column
from fedskew_server.jobs.explain.words import amount, by_site, digits_for, percent

_CUTS = np.linspace(0.1, 0.9, 5)
_MOST_LEVELS = 50
_MOST_HINTS = 2

_ADVICE = {
    "column": "These may well be other patients. Check that a model holds at each site.",
    "trait": "Ask whether the sites take or prepare their images in other ways.",
    "time": "Compare the sites at a time that all of them reach.",
    "label": "The columns may account for that.",
}
_CRUDE = "Whether other patients account for that was not checked."


def difference(kind: FindingKind, column: Column, standing: Standing, text: str) -> Finding:
    return Finding(
        kind=kind,
        column=column.name,
        clients=standing.sites,
        fault=False,
        size=standing.size,
        p_value=standing.p_value,
        text=text,
    )


def missing_question(column: Column) -> Question | None:
    if len(column.at) < 2 or column.pooled.missing <= column.pooled.doubt:
        return None
    missing, present, doubt, inflation = np.array(
        [(s.missing, s.present, s.doubt, s.inflation) for s in column.at.values()]
    ).T
    shares = dict(zip(column.at, (missing / (missing + present)).tolist(), strict=True))

    def finding(standing: Standing) -> Finding:
        # The sites to name are those that lack it, even where they are the many.
        ordinary = [site for site in shares if site not in standing.sites]
        usual = float(np.median([shares[site] for site in ordinary or shares]))
        lacking = [site for site in standing.sites if shares[site] > usual]
        lacking += ordinary * (len(lacking) < len(standing.sites))
        lacking.sort(key=lambda site: -shares[site])
        text = (
            f"{column.name} is missing more often at some sites. Its missing share is"
            f" {'about ' * bool(column.pooled.doubt)}{by_site(shares, [*lacking, *standing.sites], lambda s: f'{s:.0%}')}."
            " Ask whether it is recorded under another name, or leave it out of models."
        )
        return difference("missing", column, standing, text).model_copy(update={"clients": lacking})

    return Question(
        list(column.at), of_shares(missing[:, None], missing + present, doubt, inflation), finding
    )


def shift_question(column: Column, hints: Mapping[str, str], *, modelled: bool) -> Question | None:
    held = column.held
    if len(held) < 2 or not column.pooled.sd:
        return None
    rows, doubt, inflation = np.array([(s.present, s.doubt, s.inflation) for s in held.values()]).T
    by_level = bool(column.variable.categories) or len(column.levels) == 2
    if by_level:
        # Of two, the later is usually the one that people speak of: yes, or 1.
        marks = [max(column.levels)] if len(column.levels) == 2 else column.levels[:_MOST_LEVELS]
        counts = np.array([[s.named.get(level, 0) for level in marks] for s in held.values()])
        doubt += [s.run_rows.sum() for s in held.values()]
        compare = of_shares(counts, rows, doubt, inflation)
    else:
        marks = sorted(set(column.pooled.quantiles(_CUTS).tolist()))
        counts = np.array([s.rows_up_to(np.array(marks)) for s in held.values()])
        doubt += [s.run_rows.max(initial=0) for s in held.values()]
        compare = side_by_side(of_shares(counts, rows, doubt, inflation), _of_means(column))

    def finding(standing: Standing) -> Finding:
        about, first = "about " * bool(column.pooled.doubt), list(held).index(standing.sites[0])
        with np.errstate(all="ignore"):
            by_mean = (
                not by_level and compare(np.ones(len(held), bool))[1][first, -1] > standing.size / 2
            )
        written = partial(amount, digits=digits_for(column.pooled.mean, column.pooled.sd))
        if by_mean:
            means = {site: spread.mean for site, spread in held.items()}
            said = f"Its mean is {about}{by_site(means, standing.sites, written)}"
        else:
            mark = marks[standing.aspect]
            shares = dict(zip(held, (counts[:, standing.aspect] / rows).tolist(), strict=True))
            which = (
                f"of {column.written(mark)} is {about}"
                if by_level
                else f"of values up to {written(mark)} is about "
            )
            said = f"The share {which}{by_site(shares, standing.sites, percent if by_level and not about else lambda s: f'{s:.0%}')}"
        crude = column.variable.role == "label" and not modelled
        doubts = [hints[site] for site in standing.sites if site in hints][:_MOST_HINTS]
        advice = " ".join(doubts) or (_CRUDE if crude else _ADVICE[column.variable.role])
        text = f"{column.name} differs between the sites. {said}. {advice}"
        return difference("outcome_rate" if crude else "shift", column, standing, text)

    return Question(list(held), compare, finding)


def _of_means(column: Column) -> Comparison:
    rows, means, sds, doubt, inflation = np.array(
        [
            (s.present, s.mean, s.sd, s.doubt * (not s.moments), s.inflation)
            for s in column.held.values()
        ]
    ).T
    # The median's deviation, as one site's may be far off. A site's own counts if it is larger.
    within = (
        float(np.median(sds)) or math.sqrt(np.average(sds**2, weights=rows)) or column.pooled.sd
    )
    typical = math.sqrt(np.average(np.minimum(sds, 3 * within) ** 2, weights=rows)) or within
    inflation = np.maximum(inflation, np.median(inflation))
    errors: Floats = np.maximum(sds, typical) * (np.sqrt(inflation / rows) + doubt / rows)
    return of_estimates(
        means[:, None], errors[:, None], np.sqrt((sds**2 + typical**2) / 2)[:, None]
    )
