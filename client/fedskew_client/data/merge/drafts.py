"""The drafts while they are merged: each site's own words, and the conflicts so far."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from fedskew_client.data.spelling import difference, same_values
from fedskew_common.base.schema import Schema
from fedskew_common.base.text import fold, in_words, listed, spellings
from fedskew_common.task.own_words import by_folded, dotted, toml_line
from fedskew_common.task.schema import Task

T = TypeVar("T")

Proposed = dict[str, list[str]]
"""By site, lines for its section of the task."""


class Conflict(Schema):
    kind: str
    """The key that the drafts differ in; or `absent`, `name` or `spelling`."""
    columns: list[str]
    text: str
    proposed: Proposed


class Merge:
    def __init__(self, drafts: Mapping[str, Task], accept: bool) -> None:
        self.drafts, self.accept = drafts, accept
        self.conflicts: list[Conflict] = []
        self.shared: dict[str, Any] = {}
        self._names = {site: dict(draft.reading.names) for site, draft in drafts.items()}
        self._values: dict[str, dict[str, dict[str, list[str]]]] = {
            site: draft.reading.model_dump().get("values", {}) for site, draft in drafts.items()
        }

    def note(self, kind: str, columns: list[str], text: str, lines: Proposed | None = None) -> None:
        if lines:
            done = "Taken as the same" if self.accept else "If they are the same, --accept adds"
            toml = (x for s, own in lines.items() for x in (f"[{dotted(['sites', s])}]", *own))
            text = "\n  ".join([f"{text} {done}:", *toml])
        self.conflicts.append(Conflict(kind=kind, columns=columns, text=text, proposed=lines or {}))

    def rename(self, site: str, old: str, new: str) -> str:
        """The site's column `old` is the task's `new`. Returns its name in the site's file."""
        written = _pop(self._names[site], old) or old
        if fold(written) != fold(new):
            self._names[site][new] = written
        if values := _pop(self._values[site], old):
            self._values[site][new] = values
        return written

    def add_spellings(self, site: str, column: str, name: str, texts: Sequence[str]) -> None:
        values = _pop(self._values[site], column) or {}
        known = by_folded({text: text for text in [*(_pop(values, name) or []), *texts]})
        if known:
            values[name] = list(known.values())
        if values:
            self._values[site][column] = values

    def commonest(
        self, key: str, column: str | None, values: Mapping[str, T], remedy: str = ""
    ) -> T:
        """Of the drafts that have one. The earliest wins a tie."""
        given = {site: value for site, value in values.items() if value is not None} or values
        chosen = max(given.values(), key=list(given.values()).count)
        if any(value != chosen for value in given.values()):
            what = f"the {key} of {column!r}" if column else f"their {key}"
            text = f"The drafts differ in {what}: {by_value(given)}. The task has {_shown(chosen)}."
            self.note(key, [column] if column else [], f"{text} {remedy}".strip())
        return chosen

    def marks(self, column: str | None, marks: Mapping[str, Sequence[str]]) -> list[str]:
        """Every draft's marks of a missing value."""
        held = [set(map(fold, own)) for own in marks.values()]
        every = by_folded({mark: mark for own in marks.values() for mark in own})
        if some := [mark for key, mark in every.items() if not all(key in own for own in held)]:
            self.note(
                "missing",
                [column] if column else [],
                f"Only some drafts count {listed(some)} as missing"
                f"{f' in {column!r}' if column else ''}. The task does so at every site. Where that"
                " is a real value elsewhere, take it out of `missing`, and give the site a fix.",
            )
        return list(every.values())

    def values(self, column: str, lists: Mapping[str, Sequence[str]]) -> list[str]:
        """The classes, or a column's categories, of all drafts."""
        apart = "The task keeps them apart, which will look like a real difference."
        same = by_folded(same_values(lists))
        joined = {site: [same.get(fold(n), n) for n in own] for site, own in lists.items()}
        if same:
            others = {site: [n for n in own if fold(n) in same] for site, own in lists.items()}
            lines = {
                site: [toml_line(["values", column, same[fold(name)]], [name]) for name in own]
                for site, own in others.items()
                if own
            }
            said = f"The values of {column!r} seem to be written in several ways."
            self.note("spelling", [column], said if self.accept else f"{said} {apart}", lines)
            if self.accept:
                self._respell(column, others, same)
                lists = joined
        if evidence := difference(joined):
            example = toml_line(["values", column, "NAME"], ["THE SITE'S OWN"])
            self.note(
                "spelling",
                [column],
                f"The values of {column!r} differ: {evidence}. {apart} If they mean the same, keep"
                f" one name for each, and add lines such as {example} to the sites' sections.",
            )
        longest = max(lists.values(), key=len)
        every = spellings(dict.fromkeys((name for own in lists.values() for name in own), 1))
        # A draft's order may be deliberate: the last class is the positive one.
        return list(longest) if len(longest) == len(every) else every

    def _respell(self, column: str, others: Mapping[str, list[str]], same: dict[str, str]) -> None:
        for site, names in others.items():
            for name in names:
                own = _pop(by_folded(self._values[site]).get(fold(column), {}), name) or []
                self.add_spellings(site, column, same[fold(name)], [name, *own])

    def leave_out(self, column: str) -> None:
        for site in self.drafts:
            _pop(self._names[site], column)
            _pop(self._values[site], column)

    def sections(self) -> dict[str, dict[str, Any]]:
        """For each site, all that it does not have at the default."""
        sections = {}
        for site, draft in self.drafts.items():
            own = {"names": self._names[site], "values": self._values[site]}
            own |= draft.model_dump(include={"group", "split"})
            given = draft.reading.model_dump(exclude_defaults=True) | own
            sections[site] = {key: value for key, value in given.items() if value}
        return sections


def by_value(values: Mapping[str, object]) -> str:
    """Such as "'kg' at east and west, 'lb' at north"."""
    sites: dict[str, list[str]] = {}
    for site, value in values.items():
        sites.setdefault(_shown(value), []).append(site)
    return ", ".join(f"{value} at {in_words(names)}" for value, names in sites.items())


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(f'{number:.12g}' for number in value)}]"
    return repr(value)


def _pop(named: dict[str, T], name: str) -> T | None:
    return next((named.pop(key) for key in list(named) if fold(key) == fold(name)), None)
