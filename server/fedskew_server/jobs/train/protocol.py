"""A training job: one strategy, for all its rounds."""

from dataclasses import replace
from functools import partial

from fedskew_common.models.weights import SavedModel, weights_sha256
from fedskew_common.task.scores import Scores
from fedskew_common.task.targets import TARGETS
from fedskew_server.federation.enrolment import enrol_for_model
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import Roster, rejoin
from fedskew_server.federation.start import Frozen, starting_weights
from fedskew_server.jobs.measure.protocol import measure
from fedskew_server.jobs.measure.result import MeasureResult
from fedskew_server.jobs.phases import Phases
from fedskew_server.jobs.protocol import Assignment, Event, Outcome, Steps, enrolled
from fedskew_server.jobs.recommend.protocol import measurement_for, recommend
from fedskew_server.jobs.recommend.result import RecommendResult
from fedskew_server.jobs.recommend.shortlist import groups_param
from fedskew_server.jobs.recommend.spec import RecommendSpec
from fedskew_server.jobs.train.baseline import against_baseline
from fedskew_server.jobs.train.result import TrainResult
from fedskew_server.jobs.train.rounds import Run
from fedskew_server.jobs.train.spec import RoundsSpec, TrainSpec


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
    roster = rejoin(federation, saved) if saved else enrol_for_model(federation, "train", spec)
    run = Run(federation, roster, spec, job, Frozen.of(federation, roster, start))
    main = roster.task.labels.scores[0]
    if saved:
        run.restore(saved)
    else:
        run.begin(starting_weights(federation, roster, spec.seed, start))
        begun = roster.checkpoint(run.save(), federation)
        yield enrolled(roster, begun, strategy=spec.strategy, total=spec.rounds)
        del begun  # It holds the starting weights.
    while len(run.history.rounds) < spec.rounds:
        played = run.play_round()
        text = (
            f"Round {played.round}/{spec.rounds}: {main.title} {main.show(main.of(played))},"
            f" {played.trained} clients, {played.seconds:.1f} s"
        )
        by_client = {name: scores.model_dump() for name, scores in run.history.by_client.items()}
        data = played.model_dump() | {"target": roster.task.target, "by_client": by_client}
        data |= {"done": played.round, "total": spec.rounds}
        yield Event("round", text, data, roster.checkpoint(run.save(), federation))
    return _outcome(federation, roster, spec, run, job)


def _outcome(
    federation: Federation, roster: Roster, spec: TrainSpec, run: Run, job: str
) -> Outcome:
    strategy = run.strategy
    users: dict[str, list[str]] = {}
    for client in roster.sites if "model" in strategy.returns() else []:
        users.setdefault(strategy.model_of(run.state, client), []).append(client)
    models = {name: run.frozen.weights | run.state.arrays[name] for name in users}
    flat = {f"{name}/{key}": array for name in models for key, array in models[name].items()}
    fields = roster.result_fields(job, federation)
    target, by_client = roster.task.labels, run.history.by_client
    baseline, no_better = against_baseline(federation, roster, by_client)
    unscored = [name for name, scores in by_client.items() if target.scores[0].of(scores) is None]
    fields["warnings"] = [*no_better, *fields["warnings"], *run.warnings()]
    if unscored:
        fields["warnings"].append(
            f"Too small to score, with {target.unscored}: {', '.join(unscored)}. They train, but"
            f" the {target.scores[0].title} leaves them out."
        )
    result = TrainResult(
        **fields,
        **target.pooled(by_client.values()),
        strategy=spec.strategy,
        params=strategy.params.stated(),
        by_client={name: _with_every_key(scores) for name, scores in by_client.items()},
        unscored=unscored,
        baseline=baseline,
        rounds=run.history.rounds,
        model_sha256=weights_sha256(models.get("model", flat)) if models else None,
        models=users,
        site_models=strategy.site_models,
        upload_bytes=sum(played.upload_bytes for played in run.history.rounds),
        download_bytes=sum(played.download_bytes for played in run.history.rounds),
        settings=spec,
    )
    return Outcome(result, {name: SavedModel(models[name], roster.card()) for name in models})


def _with_every_key(scores: Scores) -> Scores:
    """Other targets' scores as None. Not for classes, where 0.1.0's API would reject those keys."""
    if not scores.model_extra:
        return scores
    keys = dict.fromkeys(score.name for target in TARGETS.values() for score in target.scores)
    return Scores(**keys | scores.model_dump())
