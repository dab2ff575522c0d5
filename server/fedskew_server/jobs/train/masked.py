"""A round's training as a masked sum."""

from dataclasses import replace

from fedskew_common.base.errors import JobError
from fedskew_common.masking.protocol import LEAST_SITES
from fedskew_common.models.weights import Weights
from fedskew_common.queries.models import Train, Trained
from fedskew_common.queries.pooling import Pooling
from fedskew_server.federation.calls import Call
from fedskew_server.strategies.base import Strategy


def pooling_for(strategy: Strategy, sites_a_round: int) -> Pooling:
    """The same in every round and attempt, as a site would take another for another request."""
    if sites_a_round < LEAST_SITES and strategy.returns():
        raise JobError(
            f"A masked sum needs at least {LEAST_SITES} sites, and a round of this job has"
            f" {sites_a_round}. Add sites, raise --fraction, or leave --secure out."
        )
    setting, local = strategy.setting, strategy.setting.local
    pooling = Pooling(
        unit=1, per_step=strategy.per_step, buffers=[t.name for t in setting.layout if t.buffer]
    )
    says = (pooling.say(n, local.weighted_steps(local.steps(n))) for n in setting.rows.values())
    return pooling.model_copy(update={"unit": sites_a_round * max(says)})


def masked_training(call: Call, pooling: Pooling, group: str) -> Call:
    request = call.request
    assert isinstance(request, Train)
    if not call.returns:
        return replace(call, request=request.model_copy(update={"sends_weights": False}))

    def mean(totals: Weights, replies: list[Trained]) -> dict[str, Weights]:
        sites = [(reply.rows, request.local.weighted_steps(reply.steps)) for reply in replies]
        return pooling.mean(totals, sites, call.arrays["model"])

    pooled = request.model_copy(update={"pooling": pooling.model_copy(update={"group": group})})
    return replace(call, request=pooled, summed=pooling.layout(call.returns), pooled=mean)
