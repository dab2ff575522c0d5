"""What looks like a fault and has no fix. It changes a difference's advice, or is a warning."""

from collections import Counter

import numpy as np

from fedskew_common.base.text import in_words
from fedskew_common.queries.profiles import CODES
from fedskew_server.jobs.explain.findings.faults import Faults
from fedskew_server.jobs.explain.result import Finding
from fedskew_server.jobs.explain.spread import Column
from fedskew_server.jobs.explain.words import roughly

_ENOUGH = 50
_EXPECTED = 10  # Rows, before the lack of a category means anything.
_MOST_SITES = 2
_PART = 0.05
_CODES = {f"{code:g}" for code in CODES if code}


def find_other_spellings(column: Column, faults: Faults) -> None:
    """A site that has categories of its own, in place of usual ones or of a blank."""
    held = column.held
    holders = Counter(value for s in held.values() for value, rows in s.named.items() if rows)
    said = []
    for site, spread in held.items():
        if not spread.sd:
            continue  # One value in all rows is a property of the site, as at a boys' school.
        rest = column.pooled.present - spread.present
        own = [
            value
            for value, rows in spread.named.items()
            if rows >= max(_EXPECTED, _PART * spread.present) and 2 * holders[value] <= len(held)
        ]
        lacking = [
            value
            for value, rows in column.pooled.named.items()
            if not spread.named[value]
            and 2 * holders[value] >= len(held)
            and rows * spread.present >= _EXPECTED * rest
        ]
        if own and lacking:
            has, lacks = (in_words(list(map(column.written, v))) for v in (own, lacking))
            said.append(
                f"{site} has {has}, and lacks {lacks}. If it only writes them otherwise, give its"
                " spellings in the task, under `values` in its section of `sites`."
            )
            faults.hint(column, site, said[-1])
        elif codes := [name for name in map(column.written, own) if name in _CODES]:
            said.append(
                f"{site} has {codes[0]}, which few sites have. If that means 'not known', add it to"
                " `missing` in the task."
            )
            faults.hint(column, site, said[-1])
    if column.variable.role == "label":  # Every finding about outcomes is then in doubt.
        faults.warnings += [f"In {column.name}, {text}" for text in said[:_MOST_SITES]]


def find_odd_numbers(column: Column, faults: Faults) -> None:
    """One value in all of a site's rows, or some of its rows far from all the rest."""
    held = {site: spread for site, spread in column.held.items() if spread.present >= _ENOUGH}
    if len(held) < 2 or column.levels:
        return
    middles = {site: spread.quantiles([0.025, 0.975]) for site, spread in held.items()}
    by_width = sorted(middles.values(), key=np.ptp)
    varied = [ends for ends in by_width if np.ptp(ends)]
    if not varied:
        return
    low, high = varied[(len(varied) - 1) // 2]
    for site, spread in held.items():
        values, rows, _ = spread.points
        if len(values) == 1 and not spread.doubt and 2 * len(varied) >= len(held):
            hint = f"Every value at {site} is {values[0]:g}. Ask whether that is a default."
            faults.hint(column, site, hint)
        beyond = np.maximum(low - values, values - high) / (high - low)
        far, between, within = (
            rows[which].sum() / spread.present
            for which in (beyond > 3, (beyond > 0.25) & (beyond <= 3), beyond <= 0)
        )
        if min(far, within) >= _PART > between:
            faults.hint(
                column,
                site,
                f"About {roughly(far)} of the values at {site} lie far from all the rest. Ask"
                " whether those rows have another unit, or a code for 'not measured'.",
            )


def warn_of_opposite_effects(label: Column, found: list[Finding], faults: Faults) -> None:
    """With half of the rows swapped, the common model learns nothing, and cannot show a swap."""
    if len(label.levels) != 2 or not label.variable.categories or faults.sites(label):
        return
    opposite: dict[str, list[str]] = {}
    for finding in found:
        if finding.kind == "relation" and finding.forest:
            ratios = finding.forest.by_client
            sides = {site: (low > 1) - (high < 1) for site, (_, low, high) in ratios.items()}
            for site in sides.keys() & set(finding.clients):
                if -sides[site] * sum(side for s, side in sides.items() if s != site) > 0:
                    opposite.setdefault(site, []).append(finding.column)
    if sites := sorted(site for site, names in opposite.items() if len(names) > 1):
        faults.warnings.append(
            f"{in_words(opposite[sites[0]])} act on {label.name} the opposite way at {sites[0]}"
            f" from elsewhere. The two values of {label.name} may be swapped there, or at the"
            " other sites. Ask every site how it codes them."
        )
