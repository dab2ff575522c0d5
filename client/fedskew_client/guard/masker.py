"""Masks and seals a site's replies, within its policy and its earlier promises."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from flwr.app import ArrayRecord

from fedskew_client.guard.policy import Policy
from fedskew_client.guard.promises import Promises, promises_in
from fedskew_client.guard.secret import site_key
from fedskew_client.learners.base import Records
from fedskew_client.refusal import Refusal
from fedskew_client.site import Site
from fedskew_common.base.schema import Schema
from fedskew_common.masking.keys import MOST_SITES, Breach, Keys, PublicKeys, digest, fingerprint_of
from fedskew_common.masking.protocol import Count, Offer, Part, Plan, Rows
from fedskew_common.models.weights import weights_sha256
from fedskew_common.queries.base import JobQuery, Masking, Query
from fedskew_common.queries.models import Evaluate, Train
from fedskew_common.wire.records import to_record, weights_in

Answering = Callable[[Query, Mapping[str, ArrayRecord]], tuple[Schema, Records]]

_keys_from = lru_cache(MOST_SITES)(Keys)


def fingerprint(state: Path) -> str:
    return fingerprint_of(site_key(state, "signing"))


class Masker:
    def __init__(self, site: Site, policy: Policy) -> None:
        self._site = site
        self._demand = policy.secure

    def around(
        self, request: Query, records: Mapping[str, ArrayRecord], answer: Answering
    ) -> tuple[Schema, Records]:
        """`answer` gives the plain reply, and this puts the masks and seals on."""
        if not isinstance(request, JobQuery):
            return answer(request, records)
        self._require_cover(request)
        if request.masking:
            return self._masked(request, request.masking, records, answer)
        if isinstance(request, Train) and (sealing := request.seal_for):
            if request.setup.job != "measure":
                raise Refusal("it seals its model for other sites only in a measurement")
            self._require_pinned(sealing.readers)
            body, arrays = answer(request.model_copy(update={"seal_for": None}), records)
            with self._keys() as (keys, _):
                return body, {"sealed": sealing.seal(keys, arrays["model"])}
        if isinstance(request, Evaluate) and request.sealed_by:
            if request.keep or request.half or request.local:
                raise Refusal(
                    "it only scores another site's model, and neither trains nor keeps it"
                )
            with self._keys() as (keys, _):
                sealed = weights_in(records["sealed"]) | weights_in(records["sealed.key"])
                model = request.sealed_by.open(keys, sealed)
            records = {k: record for k, record in records.items() if not k.startswith("sealed")}
            plain = request.model_copy(update={"sealed_by": None})
            return answer(plain, records | {"model": to_record(model)})
        return answer(request, records)

    def public_keys(self) -> PublicKeys:
        with self._keys() as (keys, _):
            return keys.public

    def offer(self, plan: Plan) -> tuple[Offer, Rows, list[str] | None]:
        """With the sites among which it has answered this question before, if it has."""
        with self._part(plan) as (part, promises):
            settled = promises.get(self._question(plan))
            sites = settled and promises.get(settled)
            return *part.offer(), sites.decode().split() if sites else None

    def confirm(self, plan: Plan, count: Count) -> bytes:
        with self._part(plan) as (part, promises):
            signature = part.confirm(count)
            if promises.get(plan.naming("offers")) != plan.naming("offers", count.offered):
                raise Breach("it has not uploaded to this sum with these sites")
            if promises.make(plan.naming("count"), count.id(plan)) != count.id(plan):
                raise Breach("it has already confirmed other sites for this sum")
            self._settle(promises, plan, [plan.members[place] for place in count.counted])
            return signature

    def unmask(self, plan: Plan, count: Count, signed: Mapping[int, bytes], boxes: Rows) -> Rows:
        with self._part(plan) as (part, promises):
            if promises.get(plan.naming("count")) != count.id(plan):
                raise Breach(
                    "it opens shares only for the sites that it has confirmed, as both shares of"
                    " one site would unmask that site"
                )
            return part.unmask(count, signed, boxes)

    def _require_cover(self, request: JobQuery) -> None:
        if self._demand and not request.setup.secure:
            raise Refusal("its policy demands masking; start the job with --secure")
        if request.setup.secure and request.own_sums:
            raise Refusal("this would show its own sums, which a secure job hides")
        if request.setup.secure and request.adds_up != bool(request.masking):
            raise Refusal(
                "in a secure job, it masks what adds up and sends none of it in the clear"
            )

    def _masked(
        self,
        request: JobQuery,
        masking: Masking,
        records: Mapping[str, ArrayRecord],
        answer: Answering,
    ) -> tuple[Schema, Records]:
        plan, received = masking.plan, {key: weights_in(r) for key, r in records.items()}
        if request.question({k: weights_sha256(w) for k, w in received.items()}) != plan.question:
            raise Refusal("it was asked something else than the other sites of the sum")
        with self._part(plan) as (part, _):
            pass  # A bad plan is refused before the work, and the record is not locked during it.
        body, arrays = answer(request, records)
        try:
            masked, boxes = part.upload(request.summands(body, arrays, received), masking.offers)
        except OverflowError:
            raise Refusal(
                "its values are infinite, or too large to mask; if it trains a network, lower the"
                " learning rate"
            ) from None
        except Breach as breach:
            raise Refusal(str(breach)) from None
        sent = weights_sha256(masked).encode()
        with self._part(plan) as (_, promises):
            # Under the same masks, a second upload would show how it differs from the first.
            if promises.make(plan.naming("upload"), sent) != sent:
                raise Breach("it has already uploaded other values to this sum")
            if plan.all_or_nothing:
                self._settle(promises, plan, plan.members)
            else:
                promises.make(plan.naming("offers"), plan.naming("offers", list(masking.offers)))
        shares = {} if boxes is None else {"shares": {"boxes": boxes}}
        rest = request.unmasked.model_validate(body, from_attributes=True)
        return rest, {"masked": masked, **shares}

    def _settle(self, promises: Promises, plan: Plan, members: Iterable[PublicKeys]) -> None:
        sites = " ".join(sorted(member.fingerprint for member in members)).encode()
        name = digest("sites", sites)
        promises.make(name, sites)
        if promises.make(self._question(plan), name) != name:
            raise Breach(
                "it has answered this request together with other sites, and the difference"
                " between the two sums would show their part"
            )

    def _question(self, plan: Plan) -> bytes:
        """The server names the job, so a site that demands masking goes by the request alone."""
        job = "" if self._demand and not self._demand.regroup else plan.job
        return digest("answered", job.encode(), self._site.shard.sha256.encode(), plan.question)

    def _require_pinned(self, sites: Iterable[PublicKeys]) -> None:
        if self._demand and self._demand.peers is not None:
            known = {*self._demand.peers, fingerprint(self._site.state)}
            if strangers := sorted({site.fingerprint for site in sites} - known):
                raise Refusal(f"the key {strangers[0]} is not among the peers that its policy pins")

    @contextmanager
    def _part(self, plan: Plan) -> Iterator[tuple[Part, Promises]]:
        self._require_pinned(plan.members)
        if self._demand and plan.threshold < self._demand.min_sites:
            raise Refusal(f"its policy wants at least {self._demand.min_sites} sites in a sum")
        with self._keys() as (keys, promises):
            yield Part(keys, plan), promises

    @contextmanager
    def _keys(self) -> Iterator[tuple[Keys, Promises]]:
        signing = site_key(self._site.state, "signing")
        try:
            with promises_in(self._site.state) as promises:
                yield _keys_from(signing, promises.secret), promises
        except Breach as breach:
            raise Refusal(str(breach)) from None
