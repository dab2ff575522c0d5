"""What may be asked in a private job, and of a site that demands privacy. All else is refused."""

from collections.abc import Sequence

from fedskew_client.guard.accountant import require_opacus
from fedskew_client.guard.policy import Policy
from fedskew_client.refusal import Refusal
from fedskew_common.models.privacy import PRIVATE_HOOKS
from fedskew_common.queries.base import JobQuery, Query
from fedskew_common.queries.introduction import DescribeData
from fedskew_common.queries.labels import ScoreConstant
from fedskew_common.queries.models import Evaluate, Train
from fedskew_common.queries.private import SumNoisily, TellSpent
from fedskew_common.queries.scoring import ScoreModel
from fedskew_common.task.disclosures import IDENTITY, MODEL, Disclosure
from fedskew_common.wire.compression import TopK

_DEMAND = "its policy demands private training; use `fedskew train --epsilon E`"


def require_private(request: Query, disclosed: Sequence[Disclosure], policy: Policy) -> None:
    if isinstance(request, JobQuery) and request.setup.privacy:
        require_opacus()
        if not (_has_noise(request) or _spares_training_rows(request, disclosed)):
            raise Refusal("in a private job, it tells nothing of its training rows without noise")
    elif isinstance(request, SumNoisily | TellSpent):
        raise Refusal("it answers this only in a private job")
    elif policy.private:
        # An evaluation needs no training rows. Any other job is turned down as it starts.
        starts = isinstance(request, DescribeData) and request.setup.job != "evaluate"
        if starts or not _spares_training_rows(request, disclosed):
            raise Refusal(_DEMAND)


def _has_noise(request: JobQuery) -> bool:
    if not isinstance(request, Train):
        return isinstance(request, SumNoisily | TellSpent)
    # What a site keeps between rounds, as for top-k, could be from a job that had no noise.
    return not (
        request.holdout
        or request.local.class_weighted
        or (request.half and request.half.hook not in PRIVATE_HOOKS)
        or (request.compression and isinstance(request.compression.codec, TopK))
    )


def _spares_training_rows(request: Query, disclosed: Sequence[Disclosure]) -> bool:
    if isinstance(request, Evaluate):
        return request.part == "test" and not (request.local or request.half)
    if isinstance(request, ScoreModel):
        return request.part == "test" and not request.kept
    if isinstance(request, ScoreConstant):
        return request.part == "test"
    # A description then comes without its sums and its label number.
    return isinstance(request, DescribeData) or {IDENTITY, MODEL}.issuperset(disclosed)
