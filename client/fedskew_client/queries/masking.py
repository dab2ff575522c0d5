"""The site's answers to the steps of a masked sum."""

from typing import Generic

from fedskew_client.guard.masker import Masker
from fedskew_client.learners.base import Records
from fedskew_client.queries.base import Asked, Responder
from fedskew_common.base.schema import Schema
from fedskew_common.queries.base import Done
from fedskew_common.queries.masking import (
    AskOffer,
    Confirm,
    Confirmed,
    Offered,
    ShowKeys,
    ShownKeys,
    Unmask,
)


class _Masking(Responder[Asked], Generic[Asked]):
    under_noise = "exempt"

    @property
    def masker(self) -> Masker:
        return Masker(self.site, self.policy)


class ShowingKeys(_Masking[ShowKeys]):
    query = ShowKeys

    def answer(self, request: ShowKeys, received: Records) -> tuple[Schema, Records]:
        return ShownKeys(keys=self.masker.public_keys()), {}


class Offering(_Masking[AskOffer]):
    query = AskOffer

    def answer(self, request: AskOffer, received: Records) -> tuple[Schema, Records]:
        offer, boxes, settled = self.masker.offer(request.plan)
        return Offered(offer=offer, settled=settled), {"shares": {"boxes": boxes}}


class Confirming(_Masking[Confirm]):
    query = Confirm

    def answer(self, request: Confirm, received: Records) -> tuple[Schema, Records]:
        return Confirmed(signature=self.masker.confirm(request.plan, request.count)), {}


class Unmasking(_Masking[Unmask]):
    query = Unmask

    def answer(self, request: Unmask, received: Records) -> tuple[Schema, Records]:
        boxes = received["shares"]["boxes"]
        opened = self.masker.unmask(request.plan, request.count, request.signatures, boxes)
        return Done(), {"shares": {"opened": opened}}
