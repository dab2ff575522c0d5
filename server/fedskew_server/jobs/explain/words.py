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


def on_scale(sd: float) -> Callable[[float], str]:
    """Writes a column's values with the decimals that give its deviation three digits."""
    if not 1e-7 <= sd < 1e12:
        return amount
    decimals = max(2 - math.floor(math.log10(sd)), 0)
    return lambda value: f"{value:z,.{decimals}f}"


def percent(share: float, *, exact: bool = True) -> str:
    if not exact:
        return f"about {roughly(share)}"
    if share in (0, 1):
        return f"{share:.0%}"
    return f"{share:.1%}" if 0.001 <= share <= 0.999 else f"{share:.3%}"


def roughly(share: float) -> str:
    """Never 0% or 100% for what is neither."""
    return f"{share:.0%}" if share in (0, 1) or 0.006 < share < 0.994 else f"{share:.1%}"


def by_site(
    values: Mapping[str, float], named: Sequence[str], written: Callable[[float], str], of: str = ""
) -> str:
    """Such as "41% of rows at a, 97% at b, and 60% to 80% at 8 other sites"."""
    named = [site for site in named if site in values] or [min(values, key=values.__getitem__)]
    ends = [site for site in named if values[site] in (min(values.values()), max(values.values()))]
    shown = list(dict.fromkeys([*named[:1], *ends[:2], *named]))[:_MOST_SITES]
    if len(values) <= max(len(shown) + 1, _MOST_SITES):
        shown = list(values)
    alike: dict[str, list[str]] = {
        written(values[s]): [] for s in sorted(shown, key=values.__getitem__)
    }
    rest = []
    for site in dict.fromkeys([*shown, *values]):
        if (figure := written(values[site])) in alike:
            alike[figure].append(site)
        else:
            rest.append(values[site])
    parts = [f"{figure} at {_some(sites)}" for figure, sites in alike.items()]
    parts[0] = parts[0].replace(" at ", f" of {of} at ", 1) if of else parts[0]
    parts += [elsewhere(rest, written)] if rest else []
    if len(parts) == len(values):
        return in_words(parts)
    return ", ".join([*parts[:-1], "and " * (len(parts) > 1) + parts[-1]])


def elsewhere(values: Sequence[float], written: Callable[[float], str]) -> str:
    span = " to ".join(dict.fromkeys([written(min(values)), written(max(values))]))
    return f"{span} at {f'{len(values)} other sites' if len(values) > 1 else 'one other site'}"


def _some(sites: list[str]) -> str:
    more = len(sites) - 2
    return in_words([*sites[:2], f"{more} more"] if more > 1 else sites)
