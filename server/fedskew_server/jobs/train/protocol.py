"""A training job: one strategy, for all its rounds."""

from dataclasses import replace
from functools import partial

from fedskew_common.models.weights import SavedModel, weights_sha256
from fedskew_common.queries.messages import Setup
from fedskew_common.results import MeasureResult, RecommendResult, TrainResult
from fedskew_common.specs import RecommendSpec, RoundsSpec, TrainSpec
from fedskew_common.task.scores import mean_scores
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import Roster, enrol, rejoin
from fedskew_server.federation.start import starting_weights
from fedskew_server.jobs.measure.protocol import measure
from fedskew_server.jobs.phases import Phases
from fedskew_server.jobs.protocol import Assignment, Event, Outcome, Steps
from fedskew_server.jobs.recommend.protocol import measurement_for, recommend
from fedskew_server.jobs.recommend.shortlist import groups_param
from fedskew_server.jobs.train.rounds import Run


def train(federation: Federation, spec: TrainSpec, assignment: Assignment) -> Steps:
    """First finds out what the spec leaves open: the strategy, or its groups."""
    phases, recommended, settled = Phases(assignment), None, {}
    if spec.strategy == "auto":
        asked = RecommendSpec(**spec.model_dump(include=set(RoundsSpec.model_fields)))
        recommending = partial(recommend, federation, asked)
        recommended = yield from phases.result("recommend", RecommendResult, recommending)
        settled = recommended.model_dump(include={"strategy", "params"})
    elif spec.strategy == "clustered" and not spec.params.get("groups"):
        measuring = partial(measure, federation, measurement_for(spec))
        measured = yield from phases.result("measure", MeasureResult, measuring)
        settled = {"params": spec.params | {"groups": groups_param(measured)}}
    rounds = partial(_rounds, federation, spec.model_copy(update=settled))
    outcome = yield from phases.run("train", rounds)
    result = outcome.result.model_copy(update={"settings": spec, "recommendation": recommended})
    return replace(outcome, result=result)


def _rounds(federation: Federation, spec: TrainSpec, assignment: Assignment) -> Steps:
    job, saved, start = assignment.job, assignment.checkpoint, assignment.start
    setup = Setup(job="train", model=spec.model)
    roster = rejoin(federation, saved) if saved else enrol(federation, setup, 1)
    run = Run(federation, roster, spec, job)
    if saved:
        run.restore(saved)
    else:
        run.begin(starting_weights(federation, roster, spec.seed, start))
        enrolled = {"clients": roster.members(), "strategy": spec.strategy, "total": spec.rounds}
        yield Event("enrolled", enrolled, roster.checkpoint(run.save(), federation))
    while len(run.history.rounds) < spec.rounds:
        played = run.play_round().model_dump()
        by_client = {name: scores.model_dump() for name, scores in run.history.by_client.items()}
        played |= {"total": spec.rounds, "by_client": by_client}
        yield Event("round", played, roster.checkpoint(run.save(), federation))
    return _outcome(federation, roster, spec, run, job)


def _outcome(
    federation: Federation, roster: Roster, spec: TrainSpec, run: Run, job: str
) -> Outcome:
    strategy = run.strategy
    users: dict[str, list[str]] = {}
    for client in roster.sites if "model" in strategy.returns() else []:
        users.setdefault(strategy.model_of(run.state, client), []).append(client)
    models = {name: run.state.arrays[name] for name in users}
    flat = {f"{name}/{key}": array for name in models for key, array in models[name].items()}
    fields = roster.result_fields(job, federation)
    fields["warnings"] = [*fields["warnings"], *run.warnings()]
    result = TrainResult(
        **fields,
        **mean_scores(run.history.by_client.values()),
        strategy=spec.strategy,
        params=strategy.params.stated(),
        by_client=run.history.by_client,
        rounds=run.history.rounds,
        model_sha256=weights_sha256(models.get("model", flat)) if models else None,
        models=users,
        site_models=strategy.site_models,
        upload_bytes=sum(played.upload_bytes for played in run.history.rounds),
        download_bytes=sum(played.download_bytes for played in run.history.rounds),
        settings=spec,
    )
    return Outcome(result, {name: SavedModel(models[name], roster.card()) for name in models})
