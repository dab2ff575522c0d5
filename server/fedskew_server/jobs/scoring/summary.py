"""From the sites' scores to intervals, curves and a breakdown."""

import math
from collections.abc import Mapping

import numpy as np

from fedskew_common.base.text import in_words, listed
from fedskew_common.models.weights import Weights
from fedskew_common.stats.risk_bins import binned
from fedskew_common.stats.skew.comparison import Sample
from fedskew_common.task.assessment import Assessment
from fedskew_common.task.scores import Scores
from fedskew_common.task.targets.base import Target
from fedskew_server.jobs.scoring.asking import Scored
from fedskew_server.jobs.scoring.result import Intervals, Scoring, Subgroup
from fedskew_server.jobs.scoring.risks import PooledRisks, interval_of, own_intervals
from fedskew_server.jobs.spec import ScoringSpec


def summarise(
    target: Target,
    samples: Mapping[str, Sample],
    scored: Scored,
    spec: ScoringSpec,
    others: Mapping[str, Scores] = {},
) -> Scoring:
    """`others` are the plain scores of sites that were not asked for more, or did not answer."""
    sites = {name: Assessment(**s.model_dump()) for name, s in others.items()} | scored.by_client
    sites = {name: _with_all_errors(target, site, samples[name]) for name, site in sites.items()}
    counted = {n: site for n, site in sites.items() if site.sides and n not in scored.unpooled}
    risks = PooledRisks(counted, scored.counts, spec.threshold) if scored.counts else None
    of_risks = risks.intervals() if risks else {}
    breakdown = _breakdown(target, samples, sites, spec.threshold)
    return Scoring(
        **{name: interval.estimate for name, interval in of_risks.items()},
        positive=target.positive(spec.positive),
        intervals=_intervals(target, list(sites.values())) | of_risks,
        intervals_by_client={
            name: _intervals(target, [site]) | own_intervals(site) for name, site in sites.items()
        },
        curves=risks.curves() if risks else None,
        breakdown=breakdown,
        skipped=[*scored.notes, *_withheld(target, scored, sites, breakdown, spec.by)],
    )


def _with_all_errors(target: Target, site: Assessment, sample: Sample) -> Assessment:
    """Those that the site withheld are approximated, with each patient counted as one row."""
    units = site.units or max(site.rows * sample.test_groups / sample.test_rows, 1)
    widening, errors = math.sqrt(site.rows / units), dict(site.errors)
    approximated = target.with_errors(site, sample)
    for score in target.scores:
        if score.of(site) is not None and score.name not in errors:
            by_row = score.variance([approximated])
            if by_row < math.inf:
                errors[score.name] = math.sqrt(by_row * widening**2 + 2 * site.noise_scale**2)
    return site.model_copy(update={"errors": errors, "units": units})


def _intervals(target: Target, sites: list[Assessment]) -> Intervals:
    found = {}
    for score in target.scores:
        value, variance = score.pooled(sites), score.variance(sites)
        if value is not None and variance < math.inf:
            units = sum(target.units_behind(score, s) for s in sites if score.of(s) is not None)
            found[score.name] = interval_of(score, value, math.sqrt(variance), units)
    return found


def _breakdown(
    target: Target, samples: Mapping[str, Sample], sites: Mapping[str, Assessment], threshold: float
) -> dict[str, Subgroup]:
    by_category: dict[str, dict[str, Assessment]] = {}
    for name, site in sites.items():
        for category, part in site.subgroups.items():
            by_category.setdefault(category, {})[name] = _with_all_errors(
                target, part, samples[name]
            )
    found = {}
    for category, parts in by_category.items():
        intervals = _intervals(target, list(parts.values()))
        if counted := {name: part for name, part in parts.items() if part.sides}:
            intervals |= PooledRisks(counted, _counts(counted), threshold).intervals()
        rows = sum(part.rows for part in parts.values())
        found[category] = Subgroup(rows=rows, clients=list(parts), intervals=intervals)
    return found


def _counts(sites: Mapping[str, Assessment]) -> Weights:
    """None at all in a secure job."""
    if not (cells := [site.cells for site in sites.values() if site.cells]):
        return {}
    sides = enumerate(("negative", "positive"))
    return {name: np.sum([binned(own[side]) for own in cells], axis=0) for side, name in sides}


def _withheld(
    target: Target,
    scored: Scored,
    sites: Mapping[str, Assessment],
    breakdown: Mapping[str, Subgroup],
    by: str | None,
) -> list[str]:
    """What sites that allow a disclosure still kept back."""
    notes = []
    if short := [name for name in scored.detailed if not target.has_details(sites[name])]:
        notes.append(
            f"Withheld at {in_words(short)}: {target.details_give}. A site does so where a class"
            " has fewer rows than its min_cell, or where its policy adds noise or hides its labels."
        )
    if scored.unpooled:
        notes.append(
            f"Left out of the pooled curves and scores of risks: {in_words(scored.unpooled)}."
            " With --secure, those take a masked sum over three or more sites with one model."
        )
    if any(part.class_rows for site in sites.values() for part in site.subgroups.values()):
        notes.append("With --secure, a category has no pooled AUROC and no calibration line.")
    rows = sum(site.rows for site in sites.values())
    if by and (shown := sum(part.rows for part in breakdown.values())) < rows:
        notes.append(
            f"The scores by {listed([by])} cover {shown:,} of the {rows:,} rows. The others have no"
            " value there, or their site withheld the category, as it does if a count is too small."
        )
    return notes
