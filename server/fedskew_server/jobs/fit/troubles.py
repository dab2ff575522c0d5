"""What went wrong in a regression, or may have, in sentences that name the term."""

from collections.abc import Mapping

import numpy as np

from fedskew_common.base.text import in_words, listed
from fedskew_server.jobs.fit.estimates import Solution
from fedskew_server.jobs.fit.result import RowsUsed
from fedskew_server.jobs.protocol import Unfittable

EVENTS_PER_TERM = 10
OVERDISPERSED = 1.5
FEW_PATIENTS = 30


def require_solved(solution: Solution) -> None:
    newton = solution.newton
    if newton.best is None:
        raise Unfittable("The sums overflow. Check the label and the columns for huge values.")
    if newton.ending == "stuck":
        raise Unfittable(
            f"The fit did not converge in {newton.steps} steps. The largest coefficients, of"
            f" {listed(solution.largest())}, were still moving. There may be separation, or extreme"
            " values. Leave those out of --columns, or add --ridge 1."
        )
    if (solution.estimated & solution.is_slope).any():
        return
    if solution.runaway.any():
        raise Unfittable(
            f"Separation: the outcome follows exactly from {listed(solution.largest())}, so no"
            " coefficient has a finite estimate. Check whether that column was recorded after the"
            " outcome. Leave it out of --columns, or add --ridge 1."
        )
    raise Unfittable(" ".join(["No term can be estimated.", *_collinear(solution)]))


def not_estimated(solution: Solution) -> dict[str, str]:
    reasons = dict.fromkeys((candidate.name for candidate in solution.design.empty), "empty")
    own = solution.design.own_intercepts
    for at in np.flatnonzero(~solution.estimated):
        if solution.is_slope[at] or not own:
            reasons[solution.names[at]] = "separation" if solution.runaway[at] else "collinear"
    return reasons


def about_terms(solution: Solution) -> list[str]:
    design, found = solution.design, []
    if empty := [candidate.name for candidate in design.empty]:
        found.append(f"No row in the fit has {listed(empty)}, so that has no coefficient.")
    held = {design.task.classes[number] for number in design.classes}
    if absent := [name for name in design.task.classes if name not in held]:
        found.append(f"No row in the fit has the class {listed(absent)}, so that is left out.")
    found += _collinear(solution)
    names = np.array(solution.names)
    if slopes := list(names[solution.runaway & solution.is_slope]):
        found.append(
            f"Separation: there is no finite estimate for {listed(slopes)}, from which some rows'"
            " outcome follows exactly. The other estimates hold, but the saved model is far too"
            " sure of such rows. Leave the column out, merge its categories, or add --ridge 1."
        )
    sites = list(names[solution.runaway & ~solution.is_slope])
    if sites and design.own_intercepts and not slopes:
        found.append(
            f"Separation: the intercept of {listed(sites)} has no finite estimate, as no row"
            " there has one of the outcomes. The other estimates hold."
        )
    events, terms = design.family.events(design.label_totals), solution.parameters
    terms = terms / design.equations - (design.intercepts > 0)
    if events is not None and events < EVENTS_PER_TERM * terms:
        shrunk = solution.parameters < solution.newton.free.sum() - 0.5
        counted = f"the {terms:.0f} terms" + " that the ridge leaves in effect" * bool(shrunk)
        found.append(
            f"There are fewer than {EVENTS_PER_TERM} events for each of {counted}, so the estimates"
            " may be too large and the intervals unreliable. Name fewer --columns, or raise"
            " --ridge."
        )
    return found


def _collinear(solution: Solution) -> list[str]:
    design, found = solution.design, []
    for at, partners in solution.newton.aliases.items():
        if not solution.is_slope[at] or at >= design.width:  # The other equations say the same.
            continue
        term, *others = (
            design.candidates[design.slopes[p - design.intercepts]].name
            for p in (at, *partners)
            if solution.is_slope[p]
        )
        if others:
            why = f"is collinear with {listed(others, 6)}, from which it follows exactly"
        elif design.intercepts == 1:
            why = "is the same in every row"
        else:
            why = "is collinear with the site: it does not vary within any"
        found.append(f"{term!r} {why}. So it is left out, and has no coefficient.")
    return found if len(found) <= 8 else [*found[:7], f"So are {len(found) - 7} more terms."]


def about_sites(sites: list[str], missing: list[str]) -> list[str]:
    if not (absent := [name for name in missing if name not in sites]):
        return []
    return [
        f"The fit is of {len(sites)} of {len(sites) + len(absent)} sites. No row of"
        f" {in_words(absent)} is in it. The list of clients that missed a request says why."
    ]


def about_rows(
    used: int, held: Mapping[str, int], by_client: Mapping[str, RowsUsed], blank: Mapping[str, int]
) -> list[str]:
    """`held` are the rows of each site in the fit."""
    emptied = [name for name, site in by_client.items() if site.rows == 0]
    thinned = [n for n, site in by_client.items() if site.rows and 2 * site.rows < held[n]]
    losses = [f"most of the rows ({sum(held.values()) - used:,} of {sum(held.values()):,})"]
    losses *= 2 * used < sum(held.values())
    losses += [f"every row of {in_words(emptied)}"] if emptied else []
    losses += [f"most rows of {in_words(thinned)}"] if thinned else []
    if not losses:
        return []
    worst = f" The most blanks are in {listed(list(blank)[:3])}." if blank else ""
    return [
        f"Leaving out incomplete rows loses {'; '.join(losses)}. The estimates may not hold for"
        f" those.{worst} Name other --columns, or give --keep-incomplete."
    ]


def about_errors(kind: str, grouped: bool, units: float, dispersion: float) -> list[str]:
    found = []
    if grouped and kind != "clustered":
        found.append(
            "Some patients have several rows, which these standard errors count as independent."
            " They are likely too small. Use --standard-errors clustered."
        )
    if kind == "clustered" and not grouped:
        found.append(
            "No site's task groups rows by patient, so each row is a cluster of its own. Name the"
            " patient's column as `group` in the task."
        )
    if 0 < units < FEW_PATIENTS:
        found.append(f"Standard errors from only {units:.0f} patients are themselves uncertain.")
    if kind == "model" and dispersion > OVERDISPERSED:
        found.append(
            f"The counts vary {dispersion:.1f} times as much as the regression assumes, so the"
            " intervals are too narrow. Use --standard-errors robust."
        )
    return found
