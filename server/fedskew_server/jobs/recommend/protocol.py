"""Measure, shortlist by the kind of skew, and race the candidates on the federation itself."""

from dataclasses import replace
from functools import partial

from fedskew_common.models.state import State
from fedskew_common.task.scores import Score
from fedskew_server.federation.enrolment import enrol_for_model
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import rejoin
from fedskew_server.federation.start import Frozen, starting_weights
from fedskew_server.jobs.measure.protocol import measure
from fedskew_server.jobs.measure.result import MeasureResult
from fedskew_server.jobs.measure.spec import MeasureSpec
from fedskew_server.jobs.phases import Phases
from fedskew_server.jobs.protocol import Assignment, Event, Outcome, Steps
from fedskew_server.jobs.recommend.race import Race, affordable_rivals
from fedskew_server.jobs.recommend.result import Candidate, RecommendResult
from fedskew_server.jobs.recommend.shortlist import per_site_rivals, single_model_rivals
from fedskew_server.jobs.recommend.spec import RecommendSpec
from fedskew_server.jobs.spec import ModelSpec
from fedskew_server.jobs.train.checks import racing_score


def measurement_for(spec: ModelSpec) -> MeasureSpec:
    """With the job's model and optimizer, and no more epochs than it asks of the sites."""
    shared = spec.model_dump(include=ModelSpec.model_fields.keys() - {"min_steps"})
    return MeasureSpec(**shared | {"epochs": min(spec.epochs, MeasureSpec().epochs)})


def recommend(federation: Federation, spec: RecommendSpec, assignment: Assignment) -> Steps:
    phases = Phases(assignment)
    check = partial(racing_score, spec)
    measuring = partial(measure, federation, measurement_for(spec), check=check)
    measured = yield from phases.result("measure", MeasureResult, measuring)
    return (yield from phases.run("race", partial(race, federation, spec, measured)))


def race(
    federation: Federation, spec: RecommendSpec, measured: MeasureResult, assignment: Assignment
) -> Steps:
    """The race alone, for a job that has a measurement of these sites already."""
    saved = assignment.checkpoint
    roster = rejoin(federation, saved) if saved else enrol_for_model(federation, "train", spec)
    if spec.per_site:
        rivals = per_site_rivals(measured, roster.layout, spec.fraction)
    else:
        rivals = single_model_rivals(measured, roster.task)
    local = spec.local_training()
    a_round = spec.fraction * sum(local.steps(site.train_rows) for site in roster.sites.values())
    a_run, measuring = spec.rounds * a_round, sum(measured.steps.values())
    # On tiny shards the measurement alone can cost the budget; the race still gets half of it.
    budget = max(spec.budget * a_run - measuring, spec.budget * a_run / 2)
    rivals = rivals[: affordable_rivals(budget / a_round)]
    frozen = Frozen.of(federation, roster, assignment.start)
    racing = Race(federation, roster, spec, rivals, assignment.job, frozen)

    def checkpoint() -> State:
        return roster.checkpoint(racing.save(), federation)

    if saved:
        racing.restore(saved)
    else:
        racing.begin(starting_weights(federation, roster, spec.seed, assignment.start))
        labels = [rival.label for rival in rivals]
        text = f"Racing fedavg against {', '.join(labels)}"
        yield Event("shortlist", text, {"rivals": labels}, checkpoint())
    for event in racing.play(budget):
        yield replace(event, checkpoint=checkpoint())
    candidates = racing.candidates()
    finalist = next((c for c in candidates if c.label == racing.finalist()), None)
    lead, noise = (finalist.lead, finalist.noise) if finalist else (None, None)
    ahead = lead is not None and noise is not None and lead > noise
    chosen = finalist if finalist and ahead else candidates[0]
    fields = roster.result_fields(assignment.job, federation)
    fields["warnings"] = [*fields["warnings"], *racing.standings.warnings()]
    return Outcome(
        RecommendResult(
            **fields,
            strategy=chosen.strategy,
            params=chosen.params,
            score=racing.score.name,
            reason=_reason(spec, racing.score, measured, candidates, finalist, ahead),
            paper_advice=measured.paper_advice,
            candidates=candidates,
            cost=(measuring + racing.steps()) / a_run,
            measurement=measured,
            settings=spec,
        )
    )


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


def _reason(
    spec: RecommendSpec,
    score: Score,
    measured: MeasureResult,
    candidates: list[Candidate],
    finalist: Candidate | None,
    ahead: bool,
) -> str:
    rivals = ", ".join(candidate.label for candidate in candidates[1:])
    sentences = [
        _found(measured),
        f"The rivals of fedavg were: {rivals}.",
    ]
    if spec.secure and measured.outliers and not spec.per_site:
        sentences.append(
            "With --secure, neither fedmedian nor leaving the odd clients out could be tried, as"
            " each would show a site's own update."
        )
    if finalist is None:
        sentences.append("No rival could finish, so keep fedavg.")
    elif finalist.lead is None or finalist.noise is None:
        cause = (
            "no client scored every candidate in the last rounds"
            if finalist.lead is None
            else f"the clients give no standard error of their {score.title}"
        )
        sentences.append(
            f"The race cannot tell whether {finalist.label} is better, as {cause}. So keep fedavg."
        )
    else:
        lead = finalist.lead
        gap, noise = (
            f"{100 * value:.1f}" if score.percent else score.show(value)
            for value in (abs(lead), finalist.noise)
        )
        sentences.append(
            f"After {len(finalist.scores)} of {spec.rounds} rounds the best, {finalist.label},"
            f" was {gap}{' points' * score.percent} {'ahead' if lead >= 0 else 'behind'} in"
            f" {score.title} on validation rows, and the noise is {noise}."
        )
        sentences.append(f"So use {finalist.label}." if ahead else "So keep fedavg.")
    if spec.per_site and ahead:
        sentences.append("Sites then have different models, and none is meant for a new site.")
    elif not spec.per_site and measured.skewed:
        sentences.append("This is one model for all; if sites may have their own, try --per-site.")
    return " ".join(sentences)
