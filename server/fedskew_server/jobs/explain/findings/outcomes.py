"""Differences in the label among like patients, by the common model's residuals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedskew_common.base.text import in_words
from fedskew_common.queries.residuals import Estimate, Misses, Term
from fedskew_common.stats.arrays import Floats
from fedskew_server.jobs.explain.common_model import Checked
from fedskew_server.jobs.explain.findings.columns import difference
from fedskew_server.jobs.explain.findings.questions import (
    Question,
    Standing,
    as_arrays,
    contrast,
    of_estimates,
    rest_of,
)
from fedskew_server.jobs.explain.result import Finding, Forest
from fedskew_server.jobs.explain.spread import Column
from fedskew_server.jobs.explain.words import amount, by_site, elsewhere, on_scale, percent

# The deviation of each family's hidden variable, which puts its effects on one scale.
_UNITS = {"number": 1, "classes": math.pi / math.sqrt(3), "events": math.pi / math.sqrt(6)}
_MOST_SITES = 3
_FAR = 10
_UNLIKE = 9  # Three deviations, over all columns together.


@dataclass(frozen=True)
class _Aspect:
    """One effect on one outcome."""

    outcome: int
    change: str
    """Such as "M against F"."""
    sd: float
    """Of what changes."""
    at: dict[str, Estimate | None]


def outcome_question(checked: Checked, differences: Mapping[str, Mapping[str, float]]) -> Question:
    sites, label = list(checked.misses), checked.label
    values, errors = as_arrays(
        [[m.intercept if m else None for m in own] for own in checked.misses.values()]
    )
    # The further a site's patients are from the others', the more rests on uncertain slopes.
    distances = [
        sum(min(abs(differences[c.name].get(s, 0)), _FAR) ** 2 for c in checked.columns)
        for s in sites
    ]
    errors = np.sqrt(
        errors**2 + np.outer(distances, 1 / np.maximum(np.nansum(errors**-2.0, axis=0), 1e-9))
    )

    def finding(standing: Standing) -> Finding:
        outcome, term = standing.aspect, checked.model.label
        misses = checked.of_outcome(outcome)

        def written(mean: float) -> str:
            if term.levels:
                return percent(mean) if mean <= 1 else f"{mean:.2f} events a row"
            return on_scale(term.scale)(term.centre + term.scale * mean)

        gaps = {
            site: values[sites.index(site), outcome] for site in standing.sites if site in misses
        }
        named = [min(gaps, key=gaps.__getitem__), max(gaps, key=gaps.__getitem__), *gaps]
        named = list(dict.fromkeys(named))[: _MOST_SITES + 1]
        rows = [" of rows" * (checked.family != "number"), *[""] * _MOST_SITES]
        cases = [
            f"{written(misses[s].observed)}{of} at {s} ({written(misses[s].expected)} expected)"
            for s, of in zip(named, rows, strict=False)
        ]
        if rest := [own.observed for site, own in misses.items() if site not in named]:
            more = len(gaps) - len(cases)
            too = f", {more} of which stand out too" * (more > 1)
            listed = f"{', '.join(cases)}, and {elsewhere(rest, written)}{too}"
        else:
            listed = in_words(cases)
        unlike = [site for site in named if distances[sites.index(site)] > _UNLIKE]
        doubt = (
            f" The columns at {in_words(unlike)} are far from the other sites', so what is expected"
            " there is an extrapolation."
            if unlike
            else ""
        )
        what = "Its mean is"
        if checked.family != "number":
            what = f"It is {label.written(term.levels[outcome])} in"
        text = (
            f"{label.name} differs between the sites by more than their columns explain. {what}"
            f" {'about ' * bool(label.pooled.doubt)}{listed}.{doubt} Care, patients or the"
            " way of recording may differ. Give each site its own intercept (`fit --by-site`)."
        )
        others, _ = rest_of(values, errors, np.ones(len(sites), bool))
        title = f"{label.name} among like patients, against the other sites"
        forest = _forest(
            checked, outcome, title, sites, (values - others)[:, outcome], errors[:, outcome]
        )
        return difference("outcome_rate", label, standing, text).model_copy(
            update={"forest": forest}
        )

    return Question(sites, of_estimates(values, errors, _UNITS[checked.family]), finding)


def relation_questions(checked: Checked) -> Iterator[Question]:
    for column, term, start in checked.terms:
        yield _relation(checked, column, list(_aspects(checked, column, term, start)))
    yield _overall(checked)


def _aspects(checked: Checked, column: Column, term: Term, start: int) -> Iterator[_Aspect]:
    for outcome in checked.outcomes:
        effects = {site: m.effects[start:] for site, m in checked.of_outcome(outcome).items()}
        if not term.levels:
            change = f"{amount(term.scale)} more of {column.name}"
            yield _Aspect(outcome, change, 1, {site: own[0] for site, own in effects.items()})
        for at, level in enumerate(term.levels[1:], start=1):
            rows, usual = (column.pooled.named[value] for value in (level, term.levels[0]))
            yield _Aspect(
                outcome,
                f"{column.written(level)} against {column.written(term.levels[0])}",
                math.sqrt(rows * usual / (rows + usual) / column.pooled.present),
                {site: contrast(own[at], own[0]) for site, own in effects.items()},
            )


def _relation(checked: Checked, column: Column, aspects: list[_Aspect]) -> Question:
    sites = list(checked.misses)
    values, errors = as_arrays([[aspect.at.get(site) for aspect in aspects] for site in sites])
    units = _UNITS[checked.family] / np.array([aspect.sd for aspect in aspects])

    def finding(standing: Standing) -> Finding:
        aspect, own, own_errors = (
            aspects[standing.aspect],
            values[:, standing.aspect],
            errors[:, standing.aspect],
        )
        known = np.isfinite(own)
        named = [site for site in standing.sites if known[sites.index(site)]][:_MOST_SITES]
        rest = known & np.array([site not in named for site in sites])
        cases = in_words(
            [f"{_effect(checked, own[sites.index(site)])} at {site}" for site in named]
        )
        if rest.any():
            usual = _effect(checked, np.average(own[rest], weights=own_errors[rest] ** -2.0))
            cases += f", and {usual} at the others together"
        text = (
            f"{column.name} acts otherwise at some sites. For {aspect.change}, the"
            f" {_measure(checked, aspect.outcome)} is {cases} (I squared"
            f" {_inconsistency(own[known], own_errors[known]):.0%}), if the other columns act alike"
            " everywhere. Ask whether the sites measure it in the same way."
        )
        title = f"{column.name}: {aspect.change}"
        forest = _forest(checked, aspect.outcome, title, sites, own, own_errors)
        return difference("relation", column, standing, text).model_copy(update={"forest": forest})

    return Question(sites, of_estimates(values, errors, units), finding)


def _overall(checked: Checked) -> Question:
    """Labels that are noisier at one site weaken every column there, and none by much."""
    sites, name = list(checked.misses), checked.label.name
    values, errors = as_arrays(
        [[m.slope if m else None for m in own] for own in checked.misses.values()]
    )

    def finding(standing: Standing) -> Finding:
        misses: dict[str, Misses] = checked.of_outcome(standing.aspect)
        slopes = {site: m.slope[0] for site, m in misses.items() if m.slope}
        text = (
            f"The columns together foretell {name} more strongly at some sites than at others. The"
            f" calibration slope of one regression for all, which is 1 where it fits, is"
            f" {by_site(slopes, standing.sites, lambda slope: f'{slope:.2f}')}. Ask how the sites"
            f" determine {name}."
        )
        return difference("relation", checked.label, standing, text)

    return Question(sites, of_estimates(values, errors, 2), finding)


def _measure(checked: Checked, outcome: int) -> str:
    if checked.family == "classes":
        level = checked.label.written(checked.model.label.levels[outcome])
        return f"odds ratio of {checked.label.name} = {level}"
    return "hazard ratio" if checked.family == "events" else f"difference in {checked.label.name}"


def _in_own_units(checked: Checked, effect: float) -> float:
    if checked.family == "number":
        return effect * checked.model.label.scale
    return math.exp(min(max(effect, -_FAR), _FAR))


def _effect(checked: Checked, effect: float) -> str:
    if checked.family != "number" and abs(effect) >= _FAR:
        return "over 10,000" if effect > 0 else "under 0.0001"
    return amount(_in_own_units(checked, effect), 2 if checked.family == "number" else 3)


def _forest(
    checked: Checked, outcome: int, title: str, sites: Sequence[str], values: Floats, errors: Floats
) -> Forest:
    measure = _measure(checked, outcome)
    return Forest(
        title=title,
        measure=measure[0].upper() + measure[1:],
        ratios=checked.family != "number",
        by_client={
            site: tuple(_in_own_units(checked, value + z * error) for z in (0, -1.96, 1.96))
            for site, value, error in zip(sites, values, errors, strict=True)
            if math.isfinite(value)
        },
    )


def _inconsistency(values: Floats, errors: Floats) -> float:
    """I squared, from Cochran's Q: the share of the estimates' variance that is not chance."""
    weights = errors**-2.0
    q = float(weights @ (values - np.average(values, weights=weights)) ** 2)
    return max(1 - (len(values) - 1) / q, 0) if q else 0
