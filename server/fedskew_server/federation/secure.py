"""What a secure job keeps between its masked sums, and which sites each of them is over."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from fedskew_common.base.seeds import derive_seed
from fedskew_common.base.text import in_words
from fedskew_common.masking.keys import PublicKeys, require_genuine
from fedskew_common.masking.protocol import LEAST_SITES, Plan, least_threshold
from fedskew_common.models.weights import Weights, weights_sha256
from fedskew_common.queries.base import JobQuery, Query
from fedskew_common.queries.introduction import Abilities
from fedskew_common.queries.masking import ShowKeys
from fedskew_server.federation.calls import (
    Answer,
    BelowQuorum,
    Call,
    Miss,
    Unmaskable,
    list_reasons,
)
from fedskew_server.federation.masked import MaskedSum

T = TypeVar("T")

Exchange = Callable[[Mapping[str, Call], int, dict[str, Miss]], Iterator[Answer]]
"""`Federation.exchange`."""

_REGROUP = "a site that demands masking allows that with regroup = true in its policy"
_LATECOMER = f"the others have added this up without it, and will not do so with it; {_REGROUP}"


@dataclass
class Seen:
    """What the server has had from the sites so far."""

    masked: list[str] = field(default_factory=list)
    site_by_site: list[str] = field(default_factory=list)
    fewest_sites: int | None = None
    sealed: bool = False
    regrouped: bool = False
    """Sums over different sites could be subtracted, to leave fewer sites than a sum needs."""
    together: list[list[str]] = field(default_factory=list)
    """Groups of sites that no two sums tell apart."""

    def note_sites(self, sites: list[str], of_a_part: bool) -> None:
        """A part of a job may repeat a sum of another part's, over other sites."""
        if new := sorted(set(sites).difference(*self.together)):
            self.together.append(new)
        if of_a_part:
            sides = (set(sites).intersection, lambda group: set(group).difference(sites))
            parts = (sorted(side(group)) for group in self.together for side in sides)
            self.together = sorted(filter(None, parts))
            if (fewest := min(map(len, self.together))) < LEAST_SITES:
                self.regrouped = True
            else:
                self.fewest_sites = min(self.fewest_sites or fewest, fewest)

    def note(self, request: Query, masked_among: int | None = None) -> None:
        everything = "; ".join(d.what[0].lower() + d.what[1:] for d in request.discloses)
        told = everything if request.told is None and not masked_among else request.told
        if told and told not in self.site_by_site:
            self.site_by_site.append(told)
        if masked_among:
            self.fewest_sites = min(self.fewest_sites or masked_among, masked_among)
            if (summed := request.summed or everything) not in self.masked:
                self.masked.append(summed)


@dataclass(frozen=True)
class Asking:
    """One question, to sites whose answers are to be added up."""

    question: bytes
    calls: Mapping[str, Call]
    abilities: Mapping[str, Abilities]
    exchange: Exchange
    misses: dict[str, Miss]
    """Filled in as sites drop out."""

    @property
    def first(self) -> Call:
        return next(iter(self.calls.values()))

    def step(self, calls: Mapping[str, Call], least: int) -> Iterator[Answer]:
        yield from self.exchange(calls, least, self.misses)
        if len(calls.keys() - self.misses.keys()) < least:
            raise self.too_few(least)

    def too_few(self, least: int) -> BelowQuorum:
        misses = {name: miss for name, miss in self.misses.items() if name in self.calls}
        error = BelowQuorum.of(len(self.calls), least, misses)
        text = f"{error} Their masked sum stays hidden."
        return BelowQuorum(text, error.may_pass, error.clients)


def by_question(calls: Mapping[str, Call]) -> dict[bytes, dict[str, Call]]:
    """Sites that are sent different models cannot be in one masked sum."""
    sent = {id(weights): weights for call in calls.values() for weights in call.arrays.values()}
    hashes = {key: weights_sha256(weights) for key, weights in sent.items()}
    groups: dict[bytes, dict[str, Call]] = {}
    for name, call in sorted(calls.items()):
        assert isinstance(call.request, JobQuery)
        question = call.request.question({k: hashes[id(w)] for k, w in call.arrays.items()})
        groups.setdefault(question, {})[name] = call
    return groups


class Secure:
    def __init__(self, job: str, seen: Seen) -> None:
        self.seen = seen
        self._job = self._whole_job = job
        self._keys: dict[str, PublicKeys] = {}
        self._kept: dict[str, Any] = {}
        self._willing: set[tuple[str, ...]] = set()
        """Each is a type of query, and then sites that have all added to a sum of that type."""

    def among(self, clients: Iterable[str], step: str = "") -> "Secure":
        """For a job within the job, on just these sites."""
        view = copy(self)
        view._job, view._kept = f"{self._job}-{step}{derive_seed(*sorted(clients)):x}", {}
        return view

    def once(self, name: str, make: Callable[[], T]) -> T:
        """For a sum that each phase of a job needs. The sites would not repeat it without one."""
        if name not in self._kept:
            self._kept[name] = make()
        kept: T = self._kept[name]
        return kept

    def keys(
        self, clients: Iterable[str], exchange: Exchange, misses: dict[str, Miss]
    ) -> dict[str, PublicKeys]:
        """Of those that have given theirs, in name order."""
        names = sorted(clients)
        call = Call(ShowKeys(), check=lambda reply: require_genuine(reply.keys))
        for answer in exchange({name: call for name in names if name not in self._keys}, 0, misses):
            twins = [n for n, k in self._keys.items() if k.signing == answer.body.keys.signing]
            if twins:
                reason = f"it has the keys of {twins[0]}; give each site its own state folder"
                misses[answer.client] = Miss("refused", reason)
            else:
                self._keys[answer.client] = answer.body.keys
        return {name: self._keys[name] for name in names if name in self._keys}

    def forget(self, clients: Iterable[str]) -> None:
        for name in clients:
            self._keys.pop(name, None)

    def sum(self, asking: Asking, least: int, missing: Mapping[str, str]) -> list[Answer]:
        """Answers that stand in for the sites' own, in that they add up to the same.

        The first has the total as its array record "sums", unless the calls say how it is pooled.
        `missing` says why sites have left the job so far.
        """
        if len(asking.calls) < LEAST_SITES:
            raise Unmaskable(
                f"A masked sum needs at least {LEAST_SITES} sites, and one in this job would be"
                f" over {in_words(list(asking.calls))} alone. Add sites, or leave --secure out."
            )
        try:
            totals, answers = self._sum(asking, least, missing)
        finally:
            self.forget(asking.misses)  # They may come back with other keys.
        self.seen.note(asking.first.request, len(answers))
        if least:  # An optional sum is of what no other sum holds.
            self.seen.note_sites([a.client for a in answers], self._job != self._whole_job)
        if asking.first.pooled:
            arrays = asking.first.pooled(totals, [answer.body for answer in answers])
            return [replace(answer, arrays=arrays) for answer in answers]
        return [replace(a, arrays={"sums": {} if at else totals}) for at, a in enumerate(answers)]

    def _sum(
        self, asking: Asking, least: int, missing: Mapping[str, str]
    ) -> tuple[Weights, list[Answer]]:
        calls, misses, first = asking.calls, asking.misses, asking.first
        if not (layout := first.summed or first.returns.get("sums")):
            raise Unmaskable("This job does not say what its sums hold. Leave --secure out.")
        keys = self.keys(calls, asking.exchange, misses)
        for name in keys.keys() - asking.abilities.keys():
            misses[name] = Miss("absent", "it is not connected")
            del keys[name]
        threshold = max(least_threshold(len(calls)), _demanded(keys, asking.abilities, misses))
        # A sum of all ties its sites to one another as they upload. So it is not for a round, in
        # which others could stand in, nor until all have shown that they answer such a query.
        kind = first.request.message_type
        brief = least == len(calls) and not first.pooled and (kind, *calls) in self._willing
        if len(keys) < (least := max(least, threshold)):
            raise asking.too_few(least)
        plan = Plan(
            nonce=secrets.token_bytes(32),
            job=self._job,
            question=asking.question,
            members=list(keys.values()),
            threshold=len(keys) if brief else threshold,
            all_or_nothing=brief,
        )
        masked = MaskedSum(plan, {name: calls[name] for name in keys}, layout, asking.step)
        if not brief and (settled := masked.offer(least)):
            earlier = _earlier_sites(settled, keys, asking, missing)
            latecomers = calls.keys() - earlier - misses.keys()
            misses |= dict.fromkeys(latecomers, Miss("refused", _LATECOMER))
            if len(earlier) < least == len(calls):
                raise asking.too_few(least)
            if len(earlier) < len(keys):
                again = replace(asking, calls={name: calls[name] for name in earlier})
                return self._sum(again, len(earlier), missing)
            least = len(earlier)
        totals, answers = masked.finish(least)
        self._willing.add((kind, *(answer.client for answer in answers)))
        return totals, answers


def _earlier_sites(
    settled: Mapping[str, list[str]],
    keys: Mapping[str, PublicKeys],
    asking: Asking,
    missing: Mapping[str, str],
) -> list[str]:
    """Those of an earlier answer to this request, as after a restart of the server."""
    for prints in map(list, dict.fromkeys(map(tuple, settled.values()))):
        earlier = [name for name, key in keys.items() if key.fingerprint in prints]
        if len(earlier) == len(prints) and all(settled.get(n, prints) == prints for n in earlier):
            return earlier
    if any(miss.cause in ("absent", "late") for miss in asking.misses.values()):
        raise asking.too_few(len(asking.calls))
    reasons = list_reasons({**missing, **{name: str(m) for name, m in asking.misses.items()}})
    raise Unmaskable(
        "The sites have already added this request up with a site that is not in the sum now"
        f"{f' ({reasons})' * bool(reasons)}. They refuse to do so without it, as the difference"
        " would be that site's own part. Bring it back and resume the job. Or stop it and start a"
        f" new job, whose sums the server can compare with this one's; {_REGROUP}."
    )


def _demanded(
    keys: dict[str, PublicKeys], abilities: Mapping[str, Abilities], misses: dict[str, Miss]
) -> int:
    """The most sites that any site wants. One that wants more than there are leaves `keys`."""
    wants = {name: a.secure.min_sites for name, a in abilities.items() if a.secure and name in keys}
    for name in sorted(wants, key=wants.__getitem__, reverse=True):
        if wants[name] <= len(keys):
            return wants[name]
        reason = f"its policy wants {wants[name]} sites in a sum, and this one has {len(keys)}"
        misses[name] = Miss("refused", reason)
        del keys[name]
    return 0
