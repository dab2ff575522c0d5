"""Noticing sites that write the same values in different ways."""

import itertools
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fedskew_common.base.errors import InputError
from fedskew_common.base.text import fold, in_words, listed

_SAME = (
    ("0", "false", "no", "n", "negative", "neg", "absent", "unchecked", "nein", "non"),
    ("1", "true", "yes", "y", "positive", "pos", "present", "checked", "ja", "oui"),
    ("m", "male", "man", "men"),
    ("f", "female", "woman", "women", "w"),
)

Sites = Mapping[str, Iterable[str]]


@dataclass(frozen=True)
class _Clash:
    evidence: str
    same: dict[str, str]
    """For a value, another site's word for it."""
    certain: bool
    """Those pairs are all that either site has to itself."""


def check_labels(sites: Sites, aliases: Mapping[str, Iterable[str]]) -> list[str]:
    """Warnings; or an error, where going on would report a spelling as label skew."""
    gathered = {fold(label): name for name, labels in aliases.items() for label in labels}
    clash = _clash({site: [gathered.get(fold(v), v) for v in of] for site, of in sites.items()})
    if clash is None:
        return []
    if not clash.same:
        return [
            f"The sites share no label: {clash.evidence}. If those are the same classes under other"
            " names, gather them with `fedskew task --class NAME=LABEL,...`, or the names will be"
            " taken for label skew."
        ]
    flags = " ".join(f"--class {shlex.quote(f'{to}={of}')}" for of, to in clash.same.items())
    said = (
        f"The sites seem to write the same labels differently: {clash.evidence}. That would be"
        f" taken for label skew. If they mean the same, draft the task with `fedskew task ..."
        f" {flags}`, and save it beside the shards as task.toml."
    )
    if clash.certain and not aliases:
        raise InputError(f"{said} If not, name one as a class of its own, as in --class NAME=.")
    return [said]


def check_categories(column: str, sites: Sites) -> list[str]:
    clash = _clash(sites)
    if clash is None:
        return []
    pairs = [f"{of!r} as {to!r}" for of, to in clash.same.items()]
    remedy = f"write {in_words(pairs)}" if pairs else "write them alike at every site"
    return [
        f"Column {column!r} has other values at different sites: {clash.evidence}. Each is a"
        f" category of its own. If they mean the same, {remedy}."
    ]


def _clash(sites: Sites) -> _Clash | None:
    """The most telling pair of sites."""
    kinds: dict[frozenset[str], tuple[str, dict[str, str]]] = {}
    for site, values in sites.items():
        written = {fold(value): value for value in values}
        kinds.setdefault(frozenset(written), (site, written))
    found = []
    for (one, ours), (other, theirs) in itertools.combinations(list(kinds.values())[:50], 2):
        own, foreign = sorted(ours.keys() - theirs.keys()), sorted(theirs.keys() - ours.keys())
        same = {
            theirs[b]: ours[a]
            for a, b in itertools.product(own[:30], foreign[:30])
            # A site that has both knows them apart.
            if _alike(a, b) and not any({a, b} <= kind for kind in kinds)
        }
        if same or _apart(frozenset(ours), frozenset(theirs), kinds):
            evidence = (
                f"{one} has {listed((ours[key] for key in own), 6)} where {other} has"
                f" {listed((theirs[key] for key in foreign), 6)}"
            )
            found.append(_Clash(evidence, same, len(same) == len(own) == len(foreign)))
    return max(found, key=lambda clash: (clash.certain, len(clash.same)), default=None)


def _alike(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    return (len(short) == 1 and short.isalpha() and long.isalpha() and long[0] == short) or any(
        one in words and other in words for words in _SAME
    )


def _apart(ours: frozenset[str], theirs: frozenset[str], kinds: Iterable[frozenset[str]]) -> bool:
    """Each has several values, and no site has some of both."""
    return min(len(ours), len(theirs)) > 1 and not any(k & ours and k & theirs for k in kinds)
