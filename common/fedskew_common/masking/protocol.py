"""One masked sum, after Bonawitz et al. (CCS 2017), in their version for a dishonest server.

1. Offer.   Each site signs a key for this sum alone, and deals out shares of its private half.
2. Upload.  It sends its terms plus a mask of its own, plus a mask with each other site that made
            an offer, which that site subtracts. It deals out shares of its own mask's seed.
3. Confirm. The server says whose uploads count. Each of those signs that count, and no other.
4. Unmask.  Shown enough such signatures, a site gives its own seed, and opens one share for each
            site: of the seed if that site counts, and of the key if it does not.

A sum that needs every site has nothing to recover, so it is step 2 alone, with lasting keys.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from numpy.typing import NDArray
from pydantic import Field

from fedskew_common.masking.keys import (
    MOST_SITES,
    TAG_BYTES,
    Binary,
    Breach,
    Key,
    Keys,
    PublicKeys,
    Signature,
    agree,
    derive,
    digest,
)
from fedskew_common.masking.ring import Total
from fedskew_common.models.weights import Weights

LEAST_SITES = 3
"""Of two, each could tell the other's terms from the total."""
MOST_SHARES = 7
"""This many shares give a secret back. So the work of sharing grows with the sites, not faster."""
SHARE_BYTES = 32
BOX_BYTES = SHARE_BYTES + TAG_BYTES

Place = Annotated[int, Field(ge=0, lt=MOST_SITES)]
"""Of a site among a plan's members."""
Rows = NDArray[np.uint8]
"""Strings of bytes of one length."""


def least_threshold(sites: int) -> int:
    return max(2 * sites // 3 + 1, LEAST_SITES)


class Plan(Binary):
    """Every key, mask, share and signature of a sum is bound to all of this."""

    nonce: Key
    job: str = Field(max_length=128)
    question: Key
    """A digest of the request. So masks cancel only among sites that were asked the same."""
    members: list[PublicKeys] = Field(max_length=MOST_SITES)
    threshold: int
    """The fewest sites whose total may be unmasked."""
    all_or_nothing: bool = False

    @cached_property
    def id(self) -> bytes:
        return digest("plan", self.model_dump_json().encode())

    @property
    def shares_needed(self) -> int:
        return min(self.threshold, MOST_SHARES)

    @property
    def holders(self) -> int:
        """The first so many members hold shares. Any `threshold` members include enough of them."""
        return len(self.members) - self.threshold + self.shares_needed

    def naming(self, purpose: str, *lists: list[int]) -> bytes:
        return digest(purpose, self.id, *(repr(sorted(places)).encode() for places in lists))


class Offer(Binary):
    key: Key
    signature: Signature


class Count(Binary):
    offered: list[Place] = Field(max_length=MOST_SITES)
    counted: list[Place] = Field(max_length=MOST_SITES)

    def id(self, plan: Plan) -> bytes:
        return plan.naming("count", self.offered, self.counted)


class Part:
    """One site's part in a plan. Every method raises Breach rather than do what is unsafe.

    The site must also see to it that it uploads once and confirms one count, whatever it is asked.
    """

    def __init__(self, keys: Keys, plan: Plan) -> None:
        sites = len(plan.members)
        if len({member.signing for member in plan.members}) < sites:
            raise Breach("a site is named twice in the sum")
        if keys.public not in plan.members:
            raise Breach("its own keys are not among those of the sum")
        if not least_threshold(sites) <= plan.threshold <= sites:
            raise Breach(
                f"a sum must be over more than two thirds of its sites, and at least {LEAST_SITES}"
            )
        self._keys, self._plan, self._place = keys, plan, plan.members.index(keys.public)
        self._mask_key = keys.secret(plan.naming("mask key"))
        self._seed = keys.secret(plan.naming("own mask"))

    def offer(self) -> tuple[Offer, Rows]:
        """And a box for each holder."""
        key = X25519PrivateKey.from_private_bytes(self._mask_key).public_key().public_bytes_raw()
        signature = self._keys.sign(digest("offer", self._plan.id, key))
        boxes = self._deal(self._mask_key, self._plan.naming("key share"))
        return Offer(key=key, signature=signature), boxes

    def upload(self, terms: Weights, offers: Mapping[int, Offer]) -> tuple[Weights, Rows | None]:
        """The masked terms, and a box for each holder. Raises OverflowError."""
        plan, own = self._plan, self._place
        total = Total.of(terms, len(plan.members))
        if plan.all_or_nothing:
            for peer, keys in enumerate(plan.members):
                if peer != own:
                    seed = self._keys.secret_with(keys, plan.naming("lasting pair", [own, peer]))
                    total.mask(seed, peer - own)
            return total.coded(), None
        self._require_enough(list(offers), list(range(len(plan.members))))
        for peer, offer in offers.items():
            plan.members[peer].verify(offer.signature, digest("offer", plan.id, offer.key))
        _mask_pairs(total, plan, offers, own, self._mask_key, [p for p in offers if p != own])
        total.mask(self._seed, 1)
        # A holder that was shown other offers cannot open these. Or the server could have this
        # site mask with a few chosen ones only, and then declare that they had dropped out.
        return total.coded(), self._deal(self._seed, plan.naming("seed share", list(offers)))

    def confirm(self, count: Count) -> bytes:
        self._require_enough(count.counted, count.offered)
        return self._keys.sign(count.id(self._plan))

    def unmask(self, count: Count, signatures: Mapping[int, bytes], boxes: Rows) -> Rows:
        """Its own seed, and then the shares in `boxes`. A holder has one of each who offered."""
        plan, signed = self._plan, count.id(self._plan)
        self._require_enough(count.counted, count.offered)
        if len(signatures) < plan.threshold or not signatures.keys() <= set(count.counted):
            raise Breach("too few sites have confirmed who counts in the sum")
        for place, signature in signatures.items():
            plan.members[place].verify(signature, signed)
        of_seed, of_key = plan.naming("seed share", count.offered), plan.naming("key share")
        shares = [
            self._keys.unbox(
                plan.members[dealer], of_seed if dealer in count.counted else of_key, bytes(box)
            )
            for dealer, box in zip(count.offered, boxes, strict=False)
        ]
        return as_rows([self._seed, *shares])

    def _require_enough(self, places: list[int], among: list[int]) -> None:
        if self._place not in places or len(set(places) & set(among)) < len(places):
            raise Breach("the sites that go on in the sum are not those that began it")
        if len(places) < self._plan.threshold:
            raise Breach(f"fewer than {self._plan.threshold} sites are left in the sum")

    def _deal(self, secret: bytes, context: bytes) -> Rows:
        plan = self._plan
        # The library shares 16 bytes at a time.
        halves = (
            Shamir.split(plan.shares_needed, plan.holders, half, False) for half in _halves(secret)
        )
        return as_rows(
            [
                self._keys.box(holder, context, first + second)
                for holder, (_, first), (_, second) in zip(plan.members, *halves, strict=False)
            ]
        )


def remove_masks(
    total: Total, plan: Plan, offers: Mapping[int, Offer], count: Count, opened: Mapping[int, Rows]
) -> None:
    """The server's step. `opened` is what at least `threshold` sites gave, by their place."""
    holders = sorted(opened)[: plan.shares_needed]
    for at, dealer in enumerate(count.offered, start=1):
        if dealer in opened:
            secret = bytes(opened[dealer][0])
        else:
            points = [[(h + 1, half) for half in _halves(bytes(opened[h][at]))] for h in holders]
            secret = b"".join(Shamir.combine(list(p), False) for p in zip(*points, strict=True))
        if dealer in count.counted:
            total.mask(secret, -1)
        else:  # The masks that this site would have added cancel those that the others did.
            _mask_pairs(total, plan, offers, dealer, secret, count.counted)


def as_rows(strings: list[bytes]) -> Rows:
    return np.frombuffer(b"".join(strings), np.uint8).reshape(len(strings), -1)


def _mask_pairs(
    total: Total, plan: Plan, offers: Mapping[int, Offer], own: int, key: bytes, peers: list[int]
) -> None:
    private, view = X25519PrivateKey.from_private_bytes(key), plan.naming("pair", list(offers))
    for peer in peers:
        total.mask(derive(agree(private, offers[peer].key), view), peer - own)


def _halves(secret: bytes) -> tuple[bytes, bytes]:
    return secret[:16], secret[16:]
