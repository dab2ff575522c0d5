"""A column that one site gives in other units.

Real sites differ by factors too: white wine has three times the sulphur of red. So a factor is a
fault only if the values hardly overlap, and the less so, the more else differs at the site.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import kolmogorov

from fedskew_common.queries.spread import Spread
from fedskew_common.stats.arrays import Floats
from fedskew_server.jobs.explain.findings.conversions import KNOWN, OF_TIME, TENS, Conversion
from fedskew_server.jobs.explain.findings.faults import Faults
from fedskew_server.jobs.explain.findings.placeholders import without_codes
from fedskew_server.jobs.explain.spread import Column
from fedskew_server.jobs.explain.words import amount

_MIDDLE = np.linspace(0.1, 0.9, 33)
_WHOLE = (np.arange(100) + 0.5) / 100
_LEAST_ROWS = 10
_LEAST_RATIO = 1.6
_P_VALUE = 1e-6


def find_units(column: Column, otherwise_alike: Callable[[str], bool], faults: Faults) -> None:
    spreads = {
        site: bare
        for site, spread in column.apart_from(faults.sites(column, "recoded")).held.items()
        if (bare := without_codes(spread)).sd and bare.without([0]).present >= _LEAST_ROWS
    }
    sizes = {
        site: _log_size(spread.without([0]).quantiles(_MIDDLE)) for site, spread in spreads.items()
    }
    if len(sizes) < 2:
        return

    def near(site: str) -> list[str]:
        return [
            other for other in sizes if abs(sizes[other] - sizes[site]) < math.log(_LEAST_RATIO)
        ]

    usual = max(
        map(near, sizes), key=lambda sites: (len(sites), sum(spreads[s].present for s in sites))
    )
    if len(usual) == len(sizes):
        return
    reference = Spread.pooled([spreads[site] for site in usual])
    for site in sorted(sizes.keys() - set(usual)):
        others = [size for other, size in sizes.items() if other != site]
        variety = max(
            float(np.std([sizes[other] for other in usual])),
            _robust_deviation(others) if len(others) > 3 else 0,
        )
        _judge(
            column,
            site,
            spreads[site],
            reference,
            variety,
            otherwise_alike(site),
            faults,
            tied=2 * len(usual) <= len(sizes),
        )


def _judge(
    column: Column,
    site: str,
    spread: Spread,
    reference: Spread,
    variety: float,
    alike: bool,
    faults: Faults,
    *,
    tied: bool,
) -> None:
    """`variety` is the deviation of the other sites' log sizes."""
    # Zero is the same in any unit that has no offset, and may be a placeholder besides.
    pairs = {False: (spread.without([0]), reference.without([0])), True: (spread, reference)}
    middles = {offset: [s.quantiles(_MIDDLE) for s in pair] for offset, pair in pairs.items()}
    own, usual = middles[False]
    size = math.exp(_log_size(usual))
    sd = max((usual[-1] - usual[0]) / 2.56, pairs[False][1].sd / 2) or size / 20
    noise = math.sqrt(sum(s.inflation / s.present for s in pairs[False]))
    leeway = 3 * noise * sd / size + 2 * variety + (0 if alike else 0.5 * sd / size) + 1e-3

    def misfit(conversion: Conversion) -> float:
        before, goal = middles[bool(conversion.offset)]
        return float(np.abs(conversion(before) - goal).mean()) / sd

    def right_size(conversion: Conversion) -> bool:
        before, goal = middles[bool(conversion.offset)]
        return abs(_log_size(conversion(before)) - _log_size(goal)) <= min(leeway, 0.4)

    allowed = 3 * noise + (0.1 + 2 * variety * size / sd if alike else 0.5)
    shifted = float(np.abs(own - usual - np.median(own - usual)).mean()) / sd

    def fits(conversion: Conversion) -> bool:
        beats_a_shift = conversion.factor == 1 or misfit(conversion) <= shifted / 1.5 + 1e-9
        return right_size(conversion) and misfit(conversion) <= allowed and beats_a_shift

    follow_up = column.variable.role == "time"
    candidates = filter(fits, OF_TIME if follow_up else KNOWN)
    known = sorted(candidates, key=lambda c: misfit(c) - noise / 2 * (c in TENS))
    known = [conversion for conversion in known if conversion.suits(column.name)] or known
    free = Conversion(float(f"{size / math.exp(_log_size(own)):.3g}"))
    ratio = max(free.factor, 1 / free.factor)
    gap = _gap(*pairs[False])
    p_value = float(kolmogorov(gap / noise))
    if p_value > _P_VALUE or math.log(ratio) < 5 * variety or not (known or fits(free)):
        return
    best = known[0] if known else free
    if follow_up:  # A site that joined late has far shorter times.
        is_fault = bool(known) and gap >= 0.8
    elif known:
        is_fault = gap >= (0.6 if alike else 0.9)
    else:
        is_fault = ratio >= 3 and gap >= 0.8 if alike else ratio >= 20 and gap >= 0.9
    if not is_fault:
        if known and alike:
            hint = f"Other units at {site} cannot be ruled out, as {best} would bring it in line."
            faults.hint(column, site, hint)
        return
    low, high, usual_low, usual_high = (amount(q) for pair in middles[False] for q in pair[[0, -1]])
    text = (
        f"{column.name} at {site} is mostly between {low} and {high}, and elsewhere between"
        f" {usual_low} and {usual_high}. It is probably in other units: {best} brings it in line"
    )
    rivals = [other for other in known[1:] if best.names or not other.names]
    text += f", and so would {rivals[0]}" if rivals else ""
    text += "." if known else ", though that is no factor that fedskew knows."
    text += " Ask the site for its unit, and convert it."
    text += " As many sites are on either side, so the others may be the ones to convert." * tied
    fix = {"factor": float(f"{best.factor:.7g}"), "offset": float(f"{best.offset:.7g}")}
    touched = column.at[site].present / spread.rows
    faults.add("units", column, site, text, touched, p_value, **fix)


def _robust_deviation(values: list[float]) -> float:
    return 1.4826 * float(np.median(np.abs(np.subtract(values, np.median(values)))))


def _log_size(values: Floats) -> float:
    return math.log(max(float(np.abs(values).mean()), 1e-300))


def _gap(one: Spread, other: Spread) -> float:
    """Kolmogorov's distance between the values' sizes: 1 where they do not overlap."""
    first, second = (np.sort(np.abs(spread.quantiles(_WHOLE))) for spread in (one, other))
    both = np.concatenate([first, second])
    below = (np.searchsorted(values, both, "right") for values in (first, second))
    return float(np.abs(np.subtract(*below)).max()) / len(_WHOLE)
