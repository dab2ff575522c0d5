"""Measure, shortlist by the kind of skew, and race the candidates on the federation itself."""

from dataclasses import replace
from functools import partial

from fedskew_common.models.state import State
from fedskew_common.queries.messages import Setup
from fedskew_common.results import Candidate, MeasureResult, RecommendResult
from fedskew_common.specs import BaseSpec, MeasureSpec, RecommendSpec
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import enrol, rejoin
from fedskew_server.federation.start import starting_weights
from fedskew_server.jobs.measure.protocol import measure
from fedskew_server.jobs.phases import Phases
from fedskew_server.jobs.protocol import Assignment, Event, Outcome, Steps
from fedskew_server.jobs.recommend.race import Race, affordable_rivals
from fedskew_server.jobs.recommend.shortlist import per_site_rivals, single_model_rivals

_SCORE_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "worst_accuracy": "the worst client's accuracy",
}


def measurement_for(spec: BaseSpec) -> MeasureSpec:
    """With the job's model and optimizer, and no more epochs than it asks of the sites."""
    shared = spec.model_dump(include=BaseSpec.model_fields.keys() - {"min_steps"})
    return MeasureSpec(**shared | {"epochs": min(spec.epochs, MeasureSpec().epochs)})


def recommend(federation: Federation, spec: RecommendSpec, assignment: Assignment) -> Steps:
    phases = Phases(assignment)
    measuring = partial(measure, federation, measurement_for(spec))
    measured = yield from phases.result("measure", MeasureResult, measuring)
    return (yield from phases.run("race", partial(_race, federation, spec, measured)))


def _race(
    federation: Federation, spec: RecommendSpec, measured: MeasureResult, assignment: Assignment
) -> Steps:
    saved = assignment.checkpoint
    setup = Setup(job="train", model=spec.model)
    roster = rejoin(federation, saved) if saved else enrol(federation, setup, 1)
    rivals = (
        per_site_rivals(measured, roster.layout) if spec.per_site else single_model_rivals(measured)
    )
    local = spec.local_training()
    a_round = spec.fraction * sum(local.steps(site.train_rows) for site in roster.sites.values())
    a_run, measuring = spec.rounds * a_round, sum(measured.steps.values())
    # On tiny shards the measurement alone can cost the budget; the race still gets half of it.
    budget = max(spec.budget * a_run - measuring, spec.budget * a_run / 2)
    rivals = rivals[: affordable_rivals(budget / a_round)]
    race = Race(federation, roster, spec, rivals, assignment.job)

    def checkpoint() -> State:
        return roster.checkpoint(race.save(), federation)

    if saved:
        race.restore(saved)
    else:
        race.begin(starting_weights(federation, roster, spec.seed, assignment.start))
        yield Event("shortlist", {"rivals": [rival.label for rival in rivals]}, checkpoint())
    for event in race.play(budget):
        yield replace(event, checkpoint=checkpoint())
    candidates = race.candidates()
    finalist = next((c for c in candidates if c.label == race.finalist()), None)
    ahead = finalist is not None and (finalist.lead or 0) > (finalist.noise or 0)
    chosen = finalist if finalist and ahead else candidates[0]
    return Outcome(
        RecommendResult(
            **roster.result_fields(assignment.job, federation),
            strategy=chosen.strategy,
            params=chosen.params,
            reason=_reason(spec, measured, candidates, finalist, ahead),
            paper_advice=measured.paper_advice,
            candidates=candidates,
            cost=(measuring + race.steps()) / a_run,
            measurement=measured,
            settings=spec,
        )
    )


def _reason(
    spec: RecommendSpec,
    measured: MeasureResult,
    candidates: list[Candidate],
    finalist: Candidate | None,
    ahead: bool,
) -> str:
    kinds = [kind for kind in measured.kinds if kind != "outlier"]
    found = [f"{' and '.join(kinds)} skew"] if kinds else []
    found += [f"odd clients ({', '.join(measured.outliers)})"] if measured.outliers else []
    otherwise = "skew of no clear kind" if measured.skewed else "no skew"
    rivals = ", ".join(candidate.label for candidate in candidates[1:])
    sentences = [
        f"The measurement found {' and '.join(found) or otherwise}.",
        f"The rivals of fedavg were: {rivals}.",
    ]
    if finalist is None:
        sentences.append("No rival could finish, so keep fedavg.")
    else:
        lead, noise = 100 * (finalist.lead or 0), 100 * (finalist.noise or 0)
        sentences.append(
            f"After {len(finalist.scores)} of {spec.rounds} rounds the best, {finalist.label},"
            f" was {abs(lead):.1f} points {'ahead' if lead >= 0 else 'behind'} in"
            f" {_SCORE_NAMES[spec.score]} on validation rows, and the noise is {noise:.1f}."
        )
        sentences.append(f"So use {finalist.label}." if ahead else "So keep fedavg.")
    if spec.per_site and ahead:
        sentences.append("Sites then have different models, and none is meant for a new site.")
    elif not spec.per_site and measured.skewed:
        sentences.append("This is one model for all; if sites may have their own, try --per-site.")
    return " ".join(sentences)
