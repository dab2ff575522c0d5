"""Matching and listing names that people write in several ways."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache

_DECIMAL = re.compile(r"(?:\+|(-))?(?=[.,]?\d)(\d*)(?:[.,](\d*))?")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_MOST_NAMES = 8

NOTHING = "-"
"""Stands where there is no value."""


@lru_cache(2**16)
def fold(text: str) -> str:
    """What names and values are matched by: no case, no stray spaces, and `1.0` as `1`."""
    text = " ".join(unicodedata.normalize("NFKC", text).split()).casefold()
    if number := _DECIMAL.fullmatch(text):
        sign, whole, fraction = number.groups("")
        whole, fraction = whole.lstrip("0"), fraction.rstrip("0")
        return f"{sign}{whole or 0}.{fraction}".rstrip(".") if whole or fraction else "0"
    return text


def as_number(text: str) -> float:
    """NaN unless the text is a plain number."""
    return float(key) if _NUMBER.fullmatch(key := fold(text)) else math.nan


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


def require_distinct(names: Iterable[str], what: str) -> None:
    seen = set()
    for name in names:
        if fold(name) in seen:
            raise ValueError(f"{name!r} appears twice among {what} (case and spaces do not count)")
        seen.add(fold(name))


def listed(names: Iterable[object], most: int = 12) -> str:
    """Quoted, for names whose exact spelling matters."""
    shown = [repr(str(name)) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def in_words(names: list[str]) -> str:
    """Such as "a, b and c"."""
    if len(names) > _MOST_NAMES:
        names = [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def significant(value: float) -> str:
    """Three decimals, or three digits where that would show none of a small number."""
    return f"{value:,.3f}" if value == 0 or abs(value) >= 0.01 else f"{value:.3g}"
