"""A training job: one strategy, for all its rounds."""

from fedskew_common.messages import Setup
from fedskew_common.results import TrainResult
from fedskew_common.scores import mean_scores
from fedskew_common.seeds import derive_seed
from fedskew_common.specs import TrainSpec
from fedskew_common.state import State
from fedskew_common.weights import SavedModel, weights_sha256
from fedskew_server.federation import Federation
from fedskew_server.protocols.base import Assignment, Event, Outcome, Steps
from fedskew_server.protocols.roster import Roster, enrol
from fedskew_server.protocols.rounds import Run
from fedskew_server.protocols.start import seeded_weights, transferred_weights


def train(federation: Federation, spec: TrainSpec, assignment: Assignment) -> Steps:
    saved = assignment.checkpoint
    if saved:
        roster = Roster.model_validate(saved.data["roster"])
        federation.missing = dict(saved.data["missing"])
    else:
        roster = enrol(federation, Setup(job="train", model=spec.model), 1)
    run = Run(federation, roster, spec, assignment.job)
    roster_data = roster.model_dump(mode="json")

    def checkpoint() -> State:
        state = run.save()
        job = {"roster": roster_data, "missing": dict(federation.missing)}
        return State(state.arrays, state.data | job)

    if saved:
        run.restore(saved)
    else:
        transferred = transferred_weights(assignment.start, roster)
        run.begin(seeded_weights(federation, roster, derive_seed(spec.seed, "model")) | transferred)
        yield Event("enrolled", {"clients": roster.members(), "total": spec.rounds}, checkpoint())
    while len(run.history.rounds) < spec.rounds:
        played = run.play_round().model_dump()
        by_client = {name: scores.model_dump() for name, scores in run.history.by_client.items()}
        yield Event("round", played | {"total": spec.rounds, "by_client": by_client}, checkpoint())
    model = run.state.arrays["model"]
    result = TrainResult(
        **roster.result_fields(assignment.job, federation),
        **mean_scores(run.history.by_client.values()),
        strategy=spec.strategy,
        params=run.strategy.params.model_dump(),
        by_client=run.history.by_client,
        rounds=run.history.rounds,
        model_sha256=weights_sha256(model),
        settings=spec,
    )
    return Outcome(result, {"model": SavedModel(model, roster.card())})
