"""The server's side of one masked sum. `fedskew_common.masking.protocol` has its steps."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from fedskew_common.masking.keys import Breach, digest
from fedskew_common.masking.protocol import (
    BOX_BYTES,
    SHARE_BYTES,
    Count,
    Offer,
    Plan,
    Rows,
    remove_masks,
)
from fedskew_common.masking.ring import Total, coded_layout
from fedskew_common.models.weights import Layout, Tensor, Weights
from fedskew_common.queries.base import JobQuery, Masking, Setup
from fedskew_common.queries.masking import AskOffer, Confirm, Confirmed, Offered, Unmask
from fedskew_server.federation.calls import Answer, Call, Unmaskable

Exchange = Callable[[Mapping[str, Call], int], Iterator[Answer]]
"""Yields the valid answers, and then raises BelowQuorum if they were fewer than the number."""


class MaskedSum:
    def __init__(
        self, plan: Plan, calls: Mapping[str, Call], layout: Layout, exchange: Exchange
    ) -> None:
        """`calls` are in the order of the plan's members."""
        self._plan, self._calls, self._layout, self._exchange = plan, calls, layout, exchange
        self._place = {name: place for place, name in enumerate(calls)}
        request = next(iter(calls.values())).request
        assert isinstance(request, JobQuery)
        self._setup = Setup(job=request.setup.job, secure=True)
        self._dealt = {"shares": _rows("boxes", plan.holders, BOX_BYTES)}
        self._offers: dict[int, Offer] = {}
        self._boxes: dict[int, Rows] = {}
        """Of each site's seed if it has uploaded, and otherwise of its key."""
        self._up, self._down = Counter[str](), Counter[str]()

    def offer(self, least: int) -> dict[str, list[str]]:
        """For each site that has answered this before, the fingerprints of that sum's sites."""

        def check(place: int, reply: Offered) -> None:
            signed = digest("offer", self._plan.id, reply.offer.key)
            self._plan.members[place].verify(reply.offer.signature, signed)

        request, settled = AskOffer(setup=self._setup, plan=self._plan), {}
        calls = {
            name: Call(request, returns=self._dealt, check=partial(check, place))
            for name, place in self._place.items()
        }
        for place, answer in self._ask(calls, least):
            self._offers[place] = answer.body.offer
            self._boxes[place] = answer.arrays["shares"]["boxes"]
            if answer.body.settled:
                settled[answer.client] = answer.body.settled
        return settled

    def finish(self, least: int) -> tuple[Weights, list[Answer]]:
        """The total, and the unmasked part of each reply that is in it."""
        total, answers = Total(self._layout), []
        for place, answer in self._ask(self._uploads(), least):
            total.add(answer.arrays["masked"])
            if "shares" in answer.arrays:
                self._boxes[place] = answer.arrays["shares"]["boxes"]
            answers.append(replace(answer, arrays={}))
        try:
            if not self._plan.all_or_nothing:
                self._unmask(total, [answer.client for answer in answers])
            values = total.values()
        except Breach as breach:
            raise Unmaskable(
                f"A masked sum is spoilt, as {breach}. Some site sent false values, and the server"
                " cannot see which. Check that all run the same fedskew, and resume the job."
            ) from None
        up, down = self._up, self._down
        return values, [
            replace(a, upload_bytes=up[a.client], download_bytes=down[a.client]) for a in answers
        ]

    def _uploads(self) -> dict[str, Call]:
        plan, calls = self._plan, {}
        masking = Masking(plan=plan, offers=self._offers)
        returns = {"masked": coded_layout(self._layout)}
        for name, call in self._calls.items():
            if plan.all_or_nothing or self._place[name] in self._offers:
                request = call.request.model_copy(update={"masking": masking})
                check = (
                    call.check if request.unmasked is request.reply else None
                )  # Of a whole reply.
                wanted = returns if plan.all_or_nothing else returns | self._dealt
                calls[name] = Call(request, call.arrays, wanted, check)
        return calls

    def _unmask(self, total: Total, counted: list[str]) -> None:
        plan = self._plan
        count = Count(offered=list(self._offers), counted=[self._place[name] for name in counted])
        signed = count.id(plan)

        def check(place: int, reply: Confirmed) -> None:
            plan.members[place].verify(reply.signature, signed)

        confirm = Confirm(setup=self._setup, plan=plan, count=count)
        calls = {name: Call(confirm, check=partial(check, self._place[name])) for name in counted}
        signatures = {place: a.body.signature for place, a in self._ask(calls, plan.threshold)}
        enough = dict(list(signatures.items())[: plan.threshold])
        request = Unmask(setup=self._setup, plan=plan, count=count, signatures=enough)
        dealt, calls = np.stack([self._boxes[dealer] for dealer in count.offered], axis=1), {}
        for name in counted:
            if (place := self._place[name]) in signatures:
                boxes = dealt[place] if place < plan.holders else dealt[0, :0]
                returns = {"shares": _rows("opened", 1 + len(boxes), SHARE_BYTES)}
                calls[name] = Call(request, {"shares": {"boxes": boxes}}, returns)
        opened = {p: a.arrays["shares"]["opened"] for p, a in self._ask(calls, plan.threshold)}
        remove_masks(total, plan, self._offers, count, opened)

    def _ask(self, calls: Mapping[str, Call], least: int) -> Iterator[tuple[int, Answer]]:
        for answer in self._exchange(calls, least):
            self._up[answer.client] += answer.upload_bytes
            self._down[answer.client] += answer.download_bytes
            yield self._place[answer.client], answer


def _rows(name: str, count: int, length: int) -> Layout:
    return [Tensor(name=name, shape=(count, length), dtype="uint8")]
