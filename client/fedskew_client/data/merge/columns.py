"""The columns of a merged task: those that every site can give."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from fedskew_client.data.merge.drafts import Merge, by_value
from fedskew_client.data.spelling import paired
from fedskew_common.base.text import fold, in_words, listed
from fedskew_common.task.own_words import by_folded, toml_line
from fedskew_common.task.schema import Column

_MOST_COMPARED = 300

Held = dict[str, dict[str, Column]]
"""By folded name, and then by site."""


def merged_columns(merge: Merge) -> tuple[list[dict[str, Any]], list[str]]:
    """Their entries in the task, and the names of those that are left out."""
    held: Held = {}
    for site, draft in merge.drafts.items():
        for column in draft.columns:
            held.setdefault(fold(column.name), {})[site] = column
    unused = _match_names(merge, held)
    entries, lacked = [], dict[tuple[str, ...], list[str]]()
    for by_site in held.values():
        name = next(iter(by_site.values())).name
        if len(by_site) < len(merge.drafts):
            lacked.setdefault(tuple(s for s in merge.drafts if s not in by_site), []).append(name)
        elif _one_type(merge, name, by_site):
            entries.append(_entry(merge, name, by_site))
            continue
        unused.append(name)
    for name in unused:
        merge.leave_out(name)
    for sites, names in lacked.items():
        merge.note(
            "absent",
            names,
            f"The task leaves out what {in_words(list(sites))} did not draft: {listed(names, 30)}."
            " If a site has such a column under another name, give it the common name in the site's"
            ' draft, add names.COMMON = "ITS OWN" under [reading] there, and merge again.',
        )
    first, draft = next(iter(merge.drafts.items()))
    order = {column.name: at for at, column in enumerate(draft.columns)}
    return sorted(entries, key=lambda entry: order[held[fold(entry["name"])][first].name]), unused


def _match_names(merge: Merge, held: Held) -> list[str]:
    """Takes the columns that seem to have several names out of `held`, or joins them there."""
    counts = Counter({key: len(by) for key, by in held.items() if len(by) < len(merge.drafts)})
    keys = [key for key, _ in counts.most_common(_MOST_COMPARED)]
    kinds = {
        frozenset(map(fold, [*draft.ignore, *(column.name for column in draft.columns)]))
        for draft in merge.drafts.values()
    }
    others: dict[str, list[str]] = {}
    for other, key in paired(keys, kinds, _like_names).items():
        others.setdefault(key, []).append(other)
    unused = []
    for key, rest in others.items():
        name = next(iter(held[key].values())).name
        foreign = {site: column for other in rest for site, column in held.pop(other).items()}
        lines = {}
        for site, column in foreign.items():
            own = by_folded(merge.drafts[site].reading.names).get(fold(column.name), column.name)
            lines[site] = [toml_line(["names", name], own)]
        names = {site: column.name for site, column in (held[key] | foreign).items()}
        said = f"These may be one column: {by_value(names)}."
        if merge.accept:
            for site, column in foreign.items():
                merge.rename(site, column.name, name)
            held[key] |= foreign
        else:
            said += " The task leaves them out."
            unused += names.values()
            del held[key]
        merge.note("name", [name], said, lines)
    return unused


def _like_names(one: str, other: str) -> bool:
    """One begins with the other, and what follows has no digit: `week1` is not `week12`."""
    short, long = sorted((re.sub(r"[\W_]", "", name) for name in (one, other)), key=len)
    rest = long.removeprefix(short)
    return short == long or (len(short) >= 3 and rest != long and rest.isalpha())


def _one_type(merge: Merge, name: str, by_site: Mapping[str, Column]) -> bool:
    types = {site: column.type for site, column in by_site.items()}
    if len(set(types.values())) > 1:
        merge.note(
            "type",
            [name],
            f"The drafts differ in the type of {name!r}: {by_value(types)}. The task leaves it out."
            " If its numbers are codes, have those sites draft again with --category, and merge"
            " again.",
        )
    return len(set(types.values())) == 1


def _entry(merge: Merge, name: str, by_site: Mapping[str, Column]) -> dict[str, Any]:
    convert = "The other sites must convert their values, each with a fix that has a factor."
    unit = merge.commonest("unit", name, {s: c.unit for s, c in by_site.items()}, convert)
    # A range in another unit would rule out every value.
    ranges = {s: c.range if c.unit in (unit, None) else None for s, c in by_site.items()}
    missing = merge.marks(name, {site: column.missing for site, column in by_site.items()})
    categories = merge.values(name, {site: column.categories for site, column in by_site.items()})
    return {
        "name": name,
        "type": "category" if categories else "number",
        "categories": [text for text in categories if fold(text) not in map(fold, missing)],
        "unit": unit,
        "range": merge.commonest("range", name, ranges),
        "missing": missing,
    }
