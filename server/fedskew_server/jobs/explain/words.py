"""Figures and lists of sites, as findings say them."""

import math
from collections.abc import Callable, Mapping, Sequence

from fedskew_common.base.text import in_words

_MOST_SITES = 4


def amount(value: float, digits: int = 3) -> str:
    """With at least this many digits, and no exponent unless it is tiny or huge."""
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value + 0:.{digits}g}"
    return f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def digits_for(centre: float, sd: float) -> int:
    """Enough to show differences in a column such as density, 0.9967 with a deviation of 0.002."""
    return min(max(math.ceil(math.log10(abs(centre) / sd)) + 2, 3), 7) if centre and sd else 3


def percent(share: float) -> str:
    return f"{share:.0%}" if share in (0, 1) else f"{share:.1%}"


def by_site(
    values: Mapping[str, float], named: Sequence[str], written: Callable[[float], str]
) -> str:
    """Such as "41% at a and 97% at b, and 60% to 80% at the other 8 sites"."""
    named = [site for site in named if site in values]
    ends = [site for site in named if values[site] in (min(values.values()), max(values.values()))]
    shown = list(dict.fromkeys([*named[:1], *ends[:2], *named]))[:_MOST_SITES]
    if len(shown) >= len(values) - 1:
        shown = list(values)
    listed = in_words(
        [f"{written(values[s])} at {s}" for s in sorted(shown, key=values.__getitem__)]
    )
    if not (rest := [value for site, value in values.items() if site not in shown]):
        return listed
    span = " to ".join(dict.fromkeys([written(min(rest)), written(max(rest))]))
    return f"{listed}, and {span} at the other {len(rest)} sites"
