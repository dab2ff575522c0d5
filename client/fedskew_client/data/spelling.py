"""Noticing sites that write the same values in different ways."""

import itertools
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedskew_common.base.errors import InputError
from fedskew_common.base.text import fold, listed
from fedskew_common.task.own_words import dotted, toml_line

_SAME = (
    ("0", "false", "no", "n", "negative", "neg", "absent", "unchecked", "nein", "non"),
    ("1", "true", "yes", "y", "positive", "pos", "present", "checked", "ja", "oui"),
    ("m", "male", "man", "men"),
    ("f", "female", "woman", "women", "w"),
)
_MOST_VALUES = 300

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
    labels = {site: [gathered.get(fold(v), v) for v in of] for site, of in sites.items()}
    clash = _clash(labels)
    if clash is None and (evidence := _other_start(labels)):
        return [
            f"The sites' labels differ: {evidence}. Each number is a class of its own, so if the"
            " sites only number them otherwise, every result will be wrong. Then draft a task with"
            " `fedskew task`, and give a site's own numbers under `values` in its section of"
            " `sites`."
        ]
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


def _other_start(sites: Sites) -> str | None:
    """The evidence, if some sites count from 0 and the rest from 1."""
    kinds = {frozenset(map(fold, values)): site for site, values in sites.items()}
    count = max(map(len, kinds), default=0)
    from_0, from_1 = (frozenset(map(str, range(start, start + count))) for start in (0, 1))
    if count < 2 or kinds.keys() != {from_0, from_1}:
        return None
    return f"{kinds[from_0]} has 0 to {count - 1} where {kinds[from_1]} has 1 to {count}"


def check_categories(column: str, sites: Sites) -> list[str]:
    clash = _clash(sites)
    if clash is None:
        return []
    same, meant = same_values(sites), dict[str, list[str]]()
    for other, name in same.items():
        meant.setdefault(name, []).append(other)
    if same:
        remedy = f"take {listed(same, 30)} out of its categories, and end the task file with"
        where = ["reading"]
    else:
        remedy = "keep one name for each in its categories, and end the task file with lines like"
        where, meant = ["sites", "SITE"], {"CATEGORY": ["HOW THAT SITE WRITES IT"]}
    lines = [f"[{dotted([*where, 'values', column])}]"]
    lines += [toml_line([name], others) for name, others in meant.items()]
    return [
        f"Column {column!r} has other values at different sites: {clash.evidence}. Each is a"
        f" category of its own. If they mean the same, {remedy}:\n" + "\n".join(lines)
    ]


def difference(sites: Sites) -> str | None:
    """The evidence, if sites seem to write the same values in different ways."""
    clash = _clash(sites)
    return clash.evidence if clash else _other_start(sites)


def same_values(sites: Sites) -> dict[str, str]:
    """For a value that looks like another spelling, the one that more sites use."""
    held = [{fold(value): value for value in values} for values in sites.values()]
    counts = Counter(key for values in held for key in values)
    written = {key: value for values in reversed(held) for key, value in values.items()}
    kinds = {frozenset(values) for values in held}
    keys = [key for key, count in counts.most_common() if count < len(held)][:_MOST_VALUES]
    if any({"1", "2"} <= kind for kind in kinds):  # There, 1 may as well mean no.
        keys = [key for key in keys if not key.isdigit()]
    return {written[a]: written[b] for a, b in paired(keys, kinds, _alike).items()}


def paired(
    keys: Sequence[str], kinds: Collection[frozenset[str]], alike: Callable[[str, str], bool]
) -> dict[str, str]:
    """For a key, the one earlier key that it is like. A site that has both knows them apart."""

    def may_be(one: str, other: str) -> bool:
        return alike(one, other) and not any({one, other} <= kind for kind in kinds)

    found: dict[str, str] = {}
    for at, key in enumerate(keys):
        names = [name for name in keys[:at] if name not in found and may_be(key, name)]
        beside = {other for kind in kinds if key in kind for other in kind} - {key}
        if len(names) == 1 and not any(may_be(other, names[0]) for other in beside):
            found[key] = names[0]
    return found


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
