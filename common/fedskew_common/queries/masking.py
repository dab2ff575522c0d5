"""The steps of a masked sum that stand around the query itself. They tell nothing of any row."""

from typing import ClassVar

from pydantic import Field

from fedskew_common.masking.keys import MOST_SITES, Binary, Fingerprint, PublicKeys, Signature
from fedskew_common.masking.protocol import Count, Offer, Place, Plan
from fedskew_common.queries.base import KEYS, Done, JobQuery, Query, Reply
from fedskew_common.task.disclosures import IDENTITY


class ShownKeys(Reply):
    keys: PublicKeys


class ShowKeys(Query):
    message_type = KEYS
    reply = ShownKeys
    discloses = (IDENTITY,)
    told = ""


class _Step(JobQuery):
    discloses = (IDENTITY,)
    jobs: ClassVar[tuple[str, ...]] = ()
    told = ""

    plan: Plan


class Offered(Reply):
    offer: Offer
    settled: list[Fingerprint] | None = Field(None, max_length=MOST_SITES)
    """The sites with which it has already answered this request. It will with no others."""


class AskOffer(_Step):
    """Returns `boxes` in "shares"."""

    message_type = "query.offer"
    reply = Offered


class Confirmed(Reply, Binary):
    signature: Signature


class Confirm(_Step):
    message_type = "query.confirm"
    reply = Confirmed

    count: Count


class Unmask(_Step, Binary):
    """Is given `boxes` in "shares", and returns its seed and their shares as `opened`."""

    message_type = "query.unmask"
    reply = Done

    count: Count
    signatures: dict[Place, Signature]
