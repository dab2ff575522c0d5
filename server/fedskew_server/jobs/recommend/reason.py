"""Why a candidate was chosen, in plain sentences."""

from fedskew_common.task.scores import Score
from fedskew_server.jobs.measure.result import MeasureResult
from fedskew_server.jobs.recommend.race import Race
from fedskew_server.jobs.recommend.shortlist import BASELINE, Entry, suspects
from fedskew_server.jobs.recommend.spec import RecommendSpec
from fedskew_server.jobs.recommend.verdict import Duel, Verdict

_MOST_UNREACHED = 3


def reason(spec: RecommendSpec, measured: MeasureResult, race: Race, verdict: Verdict) -> str:
    sentences = [_found(measured)]
    if verdict.short_of_rounds:
        sentences.append("FedAvg's first rounds showed that it would be short of rounds.")
    sentences.append(f"The rivals of fedavg were: {_labels(verdict.raced[1:])}.")
    if spec.secure and suspects(measured) and not spec.per_site:
        sentences.append(
            "With --secure, neither fedmedian nor leaving the odd clients out could be tried, as"
            " each would show a site's own update."
        )
    if final := verdict.final:
        sentences += _decision(final, race, spec.rounds)
    else:
        sentences.append("No rival could finish, so keep fedavg.")
    chosen = final.winner if final else BASELINE
    if chosen.excluded:
        sentences.append(
            f"That leaves {', '.join(chosen.excluded)} out of training. Check their labels, as the"
            " model may serve them badly."
        )
    if chosen.lr:
        sentences.append(
            f"The learning rate {chosen.lr:g} replaces the default {spec.lr:g}, which --keep-lr"
            " would keep."
        )
    elif not spec.tunes_lr:
        sentences.append(f"The learning rate stays at {spec.lr:g}, as it was given.")
    if verdict.unreached:
        next_in_line = _labels(verdict.unreached[:_MOST_UNREACHED])
        sentences.append(f"A larger --budget would go on to {next_in_line}.")
    if spec.per_site and chosen != BASELINE:
        sentences.append("Sites then have different models, and none is meant for a new site.")
    elif not spec.per_site and measured.skewed:
        sentences.append("This is one model for all; if sites may have their own, try --per-site.")
    return " ".join(sentences)


def _labels(entries: list[Entry]) -> str:
    return ", ".join(entry.label for entry in entries)


def _found(measured: MeasureResult) -> str:
    kinds = [kind for kind in measured.kinds_in_words if kind in measured.kinds]
    skews = " and ".join(kind for kind in kinds if kind != "outlier")
    found = [f"{skews} skew"] if skews else []
    if measured.conflicts:
        found.append(f"conflicting labels ({', '.join(measured.conflicts)})")
    if "outlier" in kinds:
        found.append(f"odd clients ({', '.join(measured.outliers)})")
    if measured.skewed:
        return f"The measurement found {' and '.join(found) or 'skew of no clear kind'}."
    said = "could not tell whether the clients differ"
    if measured.verdict == "alike":
        said = "found the clients alike in how models score"
    return f"The measurement {said}{', apart from their sizes' * bool(found)}."


def _decision(final: Duel, race: Race, rounds: int) -> list[str]:
    score, lead, winner = race.standings.score, final.lead, final.winner
    advice = "So keep fedavg." if winner == BASELINE else f"So use {winner.label}."
    if lead.gap is None or lead.noise is None:
        cause = (
            "no client scored every candidate in the last rounds"
            if lead.gap is None
            else f"the clients give no standard error of their {score.title}"
        )
        challenger = final.challenger.label
        return [f"The race cannot tell whether {challenger} is better, as {cause}.", advice]
    played, holder = race.played(final.challenger), final.holder.label
    if race.played(final.holder) < played:
        holder += f" (stopped after {race.played(final.holder)})"
    sentences = [
        f"After {played} of {rounds} rounds, {final.challenger.label} was"
        f" {_size(score, lead.gap)}{' points' * score.percent}"
        f" {'ahead' if lead.gap >= 0 else 'behind'} in {score.title} on validation rows against"
        f" {holder}, and the noise is {_size(score, lead.noise)}."
    ]
    if final.ground == "loss":
        sentences.append(f"That is a tie, and {winner.label} has the lower loss.")
    return [*sentences, advice]


def _size(score: Score, value: float) -> str:
    return f"{100 * abs(value):.1f}" if score.percent else score.show(abs(value))
