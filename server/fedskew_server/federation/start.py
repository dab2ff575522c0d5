"""A model's starting weights. The server has no torch, so seeded ones come from a client."""

import numpy as np

from fedskew_common.base.errors import JobError
from fedskew_common.base.seeds import derive_seed
from fedskew_common.models.weights import SavedModel, Weights
from fedskew_common.queries.messages import Initialize
from fedskew_server.federation.federation import BelowQuorum, Call, Federation, list_reasons
from fedskew_server.federation.roster import Roster


def starting_weights(
    federation: Federation, roster: Roster, seed: int, start: SavedModel | None
) -> Weights:
    transferred = transferred_weights(start, roster)
    return _seeded_weights(federation, roster, derive_seed(seed, "model")) | transferred


def _seeded_weights(federation: Federation, roster: Roster, seed: int) -> Weights:
    call = Call(Initialize(setup=roster.setup, seed=seed), returns={"model": roster.layout})

    def from_first_willing() -> Weights:
        may_pass = False
        for name in roster.sites:
            try:
                (answer,) = federation.ask({name: call})
                return answer.arrays["model"]
            except BelowQuorum as error:
                may_pass |= error.may_pass
        reasons = list_reasons(federation.missing)
        raise BelowQuorum(f"No client gave starting weights ({reasons}).", may_pass)

    return federation.insist(from_first_willing)


def transferred_weights(start: SavedModel | None, roster: Roster) -> Weights:
    """The user's starting weights, less the head unless it is for the same classes."""
    if start is None:
        return {}
    earlier = start.card.task if start.card else None
    if earlier and earlier.columns != roster.task.columns:
        raise JobError(
            "The starting weights were trained on other columns than this task's. Give the sites"
            " the task that they were trained with, or leave --start out."
        )
    head = None if earlier and earlier.classes == roster.task.classes else _head(roster)
    weights, unfit = {}, []
    for tensor in roster.layout:
        if tensor.name.rpartition(".")[0] == head:
            continue
        array = start.weights.get(tensor.name)
        if array is not None and array.shape == tensor.shape and np.isfinite(array).all():
            weights[tensor.name] = array.astype(tensor.dtype)
        elif not tensor.buffer:
            unfit.append(tensor.name)
    if unfit or not weights:
        raise JobError(
            f"The starting weights do not fit the model {roster.setup.model}: they have no finite"
            f" tensor of the right shape for {', '.join(unfit[:3]) or 'any layer but the last'}."
            " Name their architecture with --model."
        )
    return weights


def _head(roster: Roster) -> str:
    """The last layer with an output for each class. A user's module may define others after it."""
    trained = [tensor for tensor in roster.layout if not tensor.buffer]
    by_class = [tensor for tensor in trained if tensor.shape[:1] == (len(roster.task.classes),)]
    return (by_class or trained)[-1].name.rpartition(".")[0]
