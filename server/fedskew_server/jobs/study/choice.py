"""The simplest candidate that is not clearly worse than the best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedskew_common.base.text import in_words
from fedskew_common.stats.jackknife import reach_of
from fedskew_common.task.scores import Score, Scores
from fedskew_common.task.targets.base import Target
from fedskew_server.jobs.scoring.result import Interval
from fedskew_server.jobs.study.result import Tried

_MATTERS = 0.005
"""The least gap that counts, of a score that cannot pass 1."""
_MATTERS_RELATIVE = 0.01
"""Of any other, as a share of the best."""

_BySite = Mapping[str, Scores]


@dataclass(frozen=True)
class Choice:
    score: Score
    sites: list[str]
    candidates: list[Tried]
    baseline: float | None
    chosen: Tried | None
    reason: str


def choose(target: Target, tried: list[Tried], why_one: str) -> Choice:
    """`tried` has the simplest first. `why_one` ends the words "the only candidate that"."""
    scored = [one.validation.by_client if one.validation else {} for one in tried]
    scores = [score for score in target.at_new_site() if score in target.scores]
    # A site with one class has no AUROC, but it has an accuracy.
    score = next((s for s in scores if len(_shared(s, scored)) > 1), scores[0])
    sites = _shared(score, scored)
    if not tried:
        why = "No model could be made, for the reasons listed under what was skipped."
        return Choice(score, [], [], None, None, why)
    if len(sites) < 2:
        why = f"The model is {tried[0].title}, the simplest candidate, as too few sites could be"
        return Choice(score, [], tried, None, tried[0], f"{why} left out to compare any.")
    means = [_mean(score, by_site, sites) for by_site in scored]
    best = max(range(len(tried)), key=lambda at: score.sign * means[at])
    # With many sites, even a gap that nobody would give up a simpler model for is significant.
    margin = _MATTERS if score.high == 1 else _MATTERS_RELATIVE * abs(means[best])
    ranked = []
    for at, one in enumerate(tried):
        behind = None if at == best else lead(score, scored[best], scored[at], sites)
        worse = bool(behind and behind.low > 0 and behind.estimate >= margin)
        found = {"score": means[at], "behind": behind, "clearly_worse": worse}
        ranked.append(one.model_copy(update=found))
    chosen = next(one for one in ranked if not one.clearly_worse)
    reason = _reason(score, ranked, chosen, ranked[best], why_one)
    return Choice(score, sites, ranked, _baseline(target, score, scored[0], sites), chosen, reason)


def margin_in_words(score: Score) -> str:
    if score.high != 1:
        return f"{_MATTERS_RELATIVE:.0%}"
    return f"{100 * _MATTERS:g} points" if score.percent else f"{_MATTERS:g}"


def lead(score: Score, one: _BySite, other: _BySite, sites: list[str]) -> Interval:
    """Of `one` over `other`. Its interval takes the sites as the sample, each with both."""

    def over(some: list[str]) -> float:
        return score.sign * (_mean(score, one, some) - _mean(score, other, some))

    without_each = [over([site for site in sites if site != left_out]) for left_out in sites]
    estimate, reach = over(sites), reach_of(without_each, len(sites) - 1)
    return Interval(estimate=estimate, low=estimate - reach, high=estimate + reach)


def _shared(score: Score, scored: Sequence[_BySite]) -> list[str]:
    given = [{name for name, s in by_site.items() if score.of(s) is not None} for by_site in scored]
    return sorted(set.intersection(*given)) if given else []


def _mean(score: Score, by_site: _BySite, sites: list[str]) -> float:
    mean = score.pooled([by_site[name] for name in sites])
    assert mean is not None
    return mean


def _baseline(target: Target, score: Score, by_site: _BySite, sites: list[str]) -> float | None:
    blind = []
    for name in sites:
        others = [scores for other, scores in by_site.items() if other != name]
        if (value := target.blind_at_new_site(score, by_site[name], others)) is None:
            return None
        blind.append(Scores.model_validate({"rows": by_site[name].rows, score.name: value}))
    return score.pooled(blind)


def _reason(score: Score, ranked: list[Tried], chosen: Tried, best: Tried, why_one: str) -> str:
    own = f"{score.title} at left-out sites {score.show(chosen.score)}"
    if len(ranked) == 1:
        return f"The model is {chosen.title}, the only candidate that {why_one} ({own})."
    others = [f"{score.show(one.score)} for {one.title}" for one in ranked if one is not chosen]
    figures = f"({own}, against {in_words(others)})"
    if chosen is not ranked[0]:
        worse = in_words([one.title for one in ranked[: ranked.index(chosen)]])
        why = f"since {worse}, though simpler, did clearly worse"
    elif chosen is best:
        why = "the simplest candidate and also the best"
    else:
        why = "the simplest candidate, since it was not clearly worse than the best"
    return f"The model is {chosen.title}, {why} {figures}."
