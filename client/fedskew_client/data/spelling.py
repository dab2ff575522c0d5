"""Choosing one spelling, and one order, for names that sites write in several ways."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from fedskew_common.task.schema import fold

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def spellings(counts: Mapping[str, int]) -> list[str]:
    """The commonest spelling of each name: numbers by value, then words by alphabet."""
    chosen: dict[str, str] = {}
    for written in sorted(counts, key=lambda written: (-counts[written], written)):
        key = fold(written)
        # Each file format has its own way to write these.
        plain = _NUMBER.fullmatch(key) or key in ("true", "false")
        tidy = " ".join(unicodedata.normalize("NFC", written).split())
        chosen.setdefault(key, key if plain else tidy)
    order = sorted(chosen, key=lambda k: (float(k) if _NUMBER.fullmatch(k) else float("inf"), k))
    return [chosen[key] for key in order]


def gathered(labels: Iterable[str], aliases: Mapping[str, Sequence[str]]) -> list[str]:
    """The classes: the labels that no alias covers, then those that `aliases` names."""
    covered = {fold(label) for name, others in aliases.items() for label in [name, *others]}
    return [*(label for label in labels if fold(label) not in covered), *aliases]
