"""From the left-out sites' scores to pooled ones, and to whether the model travels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, ndtri

from fedskew_common.base.text import in_words
from fedskew_common.models.weights import ModelCard
from fedskew_common.stats.arrays import Floats
from fedskew_common.stats.random_effects import random_effects
from fedskew_common.task.assessment import Assessment
from fedskew_common.task.scores import Score, Scores
from fedskew_common.task.targets.base import Target
from fedskew_common.task.targets.class_details import INTERCEPT, SLOPE
from fedskew_server.federation.roster import Roster
from fedskew_server.jobs.scoring import Scored
from fedskew_server.jobs.scoring.result import Intervals
from fedskew_server.jobs.scoring.risks import interval_of
from fedskew_server.jobs.scoring.summary import summarise as summarise_scores
from fedskew_server.jobs.spec import ScoringSpec
from fedskew_server.jobs.validation.result import Pooled, Summary, Verdict

LEVEL_MARGIN = 0.25
"""Of a calibration intercept that does no harm: in log odds, or in RMSEs for a number."""
SLOPE_MARGIN = (0.75, 1.33)
LEVEL_OFF = ("too high", "too low")

_OF_THE_SITE = ("observed", "expected")
"""They say more of the patients than of the model, and are not pooled."""
_Z = float(ndtri(0.975))


def site_intervals(
    roster: Roster, card: ModelCard, scored: Scored
) -> tuple[dict[str, Intervals], list[str]]:
    """Of the sites that scored one fold's model, and notes on what they withheld."""
    target, spec = card.task.labels, ScoringSpec(positive=card.positive)
    # The summary of scores takes a mean label for a share, which that of a number is not.
    own = {score.name: None for score in target.calibration_scores}
    others = {name: site.model_copy(update=own) for name, site in scored.by_client.items()}
    plain = replace(scored, by_client=others) if target.family != "classes" else scored
    scoring = summarise_scores(target, roster.samples(), plain, spec)
    intervals = {
        name: scoring.intervals_by_client[name] | _own_intervals(target.calibration_scores, site)
        for name, site in scored.by_client.items()
    }
    return intervals, scoring.skipped


def summarise(
    target: Target, sites: Mapping[str, Scores], intervals: Mapping[str, Intervals]
) -> Summary:
    shown = [score for score in target.at_new_site() if score.given(sites.values())]
    series = {score.name: _Series.of(score, intervals) for score in shown}
    # Without details, a site's AUROC has no error, and the next score stands in for it.
    rankings = [s for s in shown if s.chance is not None and len(series[s.name].sites) > 1]
    ranking = rankings[0] if rankings else target.skill
    pooled = {name: found for name, one in series.items() if (found := one.pooled())}
    pooled = {name: found for name, found in pooled.items() if name not in _OF_THE_SITE}
    margin = LEVEL_MARGIN * target.level_unit(list(sites.values()))
    margins = {INTERCEPT.name: (-margin, margin), SLOPE.name: SLOPE_MARGIN}
    wanted = {s.name: margins[s.name] for s in target.at_new_site() if s.name in margins}
    off = _miscalibrated(series, wanted)
    for how, names in _off_with_one_class(intervals, margin).items():
        off[how] = sorted([*off.get(how, []), *names])
    backwards = []
    if ranking.name in pooled:
        backwards = series[ranking.name].outside(ranking.chance or 0, math.inf)[0]
    verdict, text = _verdict(ranking, series, pooled, wanted, backwards, off_in_words(off))
    return Summary(
        verdict=verdict,
        text=text,
        ranking=ranking.name,
        shown=[score.name for score in shown],
        scores=pooled,
        backwards=backwards,
        off=off,
    )


def _own_intervals(scores: Sequence[Score], site: Assessment) -> Intervals:
    units = site.units or site.rows
    return {
        score.name: interval_of(score, value, site.errors[score.name], units)
        for score in scores
        if (value := score.of(site)) is not None and score.name in site.errors
    }


@dataclass(frozen=True)
class _Series:
    """One score at the sites, on a scale with no bounds: its logit, its logarithm, or itself."""

    score: Score
    sites: list[str]
    values: Floats
    errors: Floats

    @classmethod
    def of(cls, score: Score, intervals: Mapping[str, Intervals]) -> "_Series":
        """Errors are read from the intervals, which are wider where a site has few rows."""
        given = {name: own[score.name] for name, own in intervals.items() if score.name in own}
        ends = [(found.estimate, found.low, found.high) for found in given.values()]
        bounded = np.array(ends).reshape(-1, 3)
        with np.errstate(all="ignore"):
            values, low, high = _unbounded(score, bounded).T
            errors = (high - low) / (2 * _Z)
            # A score at its bound has no logit, so the middle of its interval stands in for it.
            middle, perfect = _unbounded(score, bounded[:, 1:].mean(axis=1)), np.isinf(values)
            inner = np.where(np.isinf(low), high, low)
            errors = np.where(perfect, np.abs(inner - middle) / _Z, errors)
            values = np.where(perfect, middle, values)
        known = np.isfinite(values) & np.isfinite(errors) & (errors > 1e-12)
        return cls(score, np.array(list(given))[known].tolist(), values[known], errors[known])

    def pooled(self) -> Pooled | None:
        if len(self.sites) < 2:
            return None
        found = random_effects(self.values, self.errors)
        ends = [found.mean, *found.interval, *(found.prediction or ())]
        estimate, low, high, *new = _bounded(self.score, np.array(ends)).tolist()
        new_low, new_high = new or (None, None)
        return Pooled(
            sites=len(self.sites),
            estimate=estimate,
            low=low,
            high=high,
            new_low=new_low,
            new_high=new_high,
            i_squared=found.i_squared,
        )

    def outside(self, low: float, high: float) -> tuple[list[str], list[str]]:
        """The sites clearly below, and clearly above, allowing for how many were looked at."""
        reach = ndtri(1 - 0.05 / max(len(self.sites), 1)) * self.errors
        least, most = (_bounded(self.score, self.values + way * reach) for way in (-1, 1))
        names = np.array(self.sites)
        return names[most < low].tolist(), names[least > high].tolist()


def _unbounded(score: Score, values: Floats) -> Floats:
    if math.isfinite(score.low) and math.isfinite(score.high):
        return np.asarray(logit((values - score.low) / (score.high - score.low)))
    if math.isfinite(score.high):
        return -np.log(score.high - values)
    return np.log(values - score.low) if math.isfinite(score.low) else values


def _bounded(score: Score, values: Floats) -> Floats:
    if math.isfinite(score.low) and math.isfinite(score.high):
        return np.asarray(score.low + expit(values) * (score.high - score.low))
    if math.isfinite(score.high):
        return np.asarray(score.high - np.exp(-values.clip(-200)))
    return score.low + np.exp(values.clip(max=200)) if math.isfinite(score.low) else values


def _verdict(
    ranking: Score,
    series: Mapping[str, _Series],
    pooled: Mapping[str, Pooled],
    margins: Mapping[str, tuple[float, float]],
    backwards: list[str],
    how_off: str,
) -> tuple[Verdict, str]:
    if (skill := pooled.get(ranking.name)) is None:
        why = "fewer than two sites gave scores"
        return "undecided", f"Cannot tell whether the model travels: {why}."
    chance, show, title = ranking.chance or 0, ranking.show, ranking.title
    off = how_off and f"its predictions were {how_off}"
    also = f" Besides, {off}." if off else ""
    if backwards:
        return "fails", (
            f"The model does not travel: at {in_words(backwards)} its {title} is clearly worse than"
            f" chance, which is {chance:g}. Check how the label and columns are coded there."
        )
    if skill.new_low is None or skill.new_high is None:
        return "undecided", (
            "Cannot tell whether the model travels: two sites are too few to say what a third"
            f" would see.{also}"
        )
    expect = f"{title} {show(skill.new_low)} to {show(skill.new_high)}"
    if skill.new_low <= chance:
        return "undecided", (
            f"Cannot tell whether the model travels: a new site can expect {expect}, and chance is"
            f" {chance:g}.{also}"
        )
    ranks = f"At a new site, the model should do better than chance ({expect})"
    if off:
        return "recalibrate", f"{ranks}, but it does not travel as it is: {off}."
    if not margins or margins.keys() - pooled.keys():
        return "undecided", f"{ranks}. Its calibration was not measured."
    if wide := [name for name in margins if not _within(pooled[name], *margins[name])]:
        what = in_words([series[name].score.title for name in wide])
        return "undecided", (
            f"{ranks}. Cannot tell whether its predictions will be of the right size there: no site"
            f" is clearly off, but the range for a new site's {what} is wide."
        )
    checked = "its predictions should be of the right size"
    if INTERCEPT.name not in margins:
        checked = "the differences that it predicts between rows should be of the right size"
    return "travels", f"The model travels. {ranks}, and {checked}."


def _within(pooled: Pooled, low: float, high: float) -> bool:
    ends = pooled.new_low, pooled.new_high
    return all(end is not None and low <= end <= high for end in ends)


def _miscalibrated(
    series: Mapping[str, _Series], margins: Mapping[str, tuple[float, float]]
) -> dict[str, list[str]]:
    words = {INTERCEPT.name: LEVEL_OFF, SLOPE.name: ("too extreme", "too even")}
    return {
        how: sites
        for name in margins
        if name in series
        for how, sites in zip(words[name], series[name].outside(*margins[name]), strict=True)
        if sites
    }


def _off_with_one_class(intervals: Mapping[str, Intervals], margin: float) -> dict[str, list[str]]:
    """Such a site has no calibration intercept, but the share that it observed has an interval."""
    off: dict[str, list[str]] = {}
    for name, own in intervals.items():
        observed, expected = (own.get(key) for key in _OF_THE_SITE)
        if observed and expected and INTERCEPT.name not in own and observed.estimate in (0, 1):
            least, most = logit([observed.low, observed.high]) - logit(expected.estimate)
            if most < -margin or least > margin:
                off.setdefault(LEVEL_OFF[int(least > margin)], []).append(name)
    return off


def off_in_words(off: Mapping[str, list[str]]) -> str:
    found = [f"{how} at {in_words(sites)}" for how, sites in off.items()]
    return f"clearly {', and '.join(found)}" if found else ""
