"""A number that stands for "no value" at some sites."""

import numpy as np

from fedskew_common.queries.profiles import CODES
from fedskew_common.queries.spread import Spread
from fedskew_server.jobs.explain.findings.faults import Faults
from fedskew_server.jobs.explain.findings.questions import two_shares
from fedskew_server.jobs.explain.spread import Column
from fedskew_server.jobs.explain.words import on_scale, percent, roughly

_P_VALUE = 1e-3
_ENOUGH = 50
_UNSEEN = 2  # The rows that a site may have of a value that it does not name.
_TAIL = 0.025
_FLAGRANT = 10  # Lengths of the tail.


def find_placeholders(column: Column, faults: Faults) -> None:
    for code in sorted(column.pooled.named.keys() & set(CODES)):
        holders = {site: s for site, s in column.held.items() if s.named.get(code)}
        others = [s for site, s in column.held.items() if site not in holders]
        found = False
        for site, spread in holders.items():
            share = spread.named[code] / spread.present
            # Many sites have true zeros, so most must be without them.
            lacking = sum(share * other.present > 2 * _UNSEEN for other in others)
            # A few rows of 9999 pass no test of shares, and yet can double a mean.
            flagrant = bool(others) and code in _flagrant_codes(spread)
            if lacking < (len(holders) if code == 0 else 1) and not flagrant:
                continue
            elsewhere = Spread.pooled(others)
            unseen = sum(min(_UNSEEN, share * other.present) for other in others)
            p_value = two_shares(
                spread.named[code], spread.present, unseen, elsewhere.present, spread.inflation
            )
            if (p_value < _P_VALUE or flagrant) and (reason := _reason(code, spread, elsewhere)):
                size = spread.named[code] / spread.rows
                text = (
                    f"{column.name} at {site} is {code:g} in"
                    f" {percent(size, exact=not spread.doubt)} of rows, {reason}. It probably means"
                    " 'not measured'. If the site confirms that, have it counted as missing."
                )
                faults.add("placeholder", column, site, text, size, p_value, missing=[code])
                found = True
        rest = without_codes(column.pooled.without([code]))
        share = column.pooled.named[code] / column.pooled.present
        if not found and len(holders) > len(others) and lies_apart(code, rest, margin=2):
            faults.warnings.append(
                f"{column.name} is {code:g} in about {roughly(share)} of all values, far from the"
                f" others, at {len(holders)} of {len(column.held)} sites. If that means 'not"
                " measured', add it to the column's `missing` in the task."
            )


def filled_in(column: Column, faults: Faults) -> list[str]:
    """The sites that write 0 for no value elsewhere, and here have zeros and lack nothing."""
    filling = {f.clients[0] for f in faults.findings if f.fix and f.fix.missing == [0]}
    if column.variable.categories or column.pooled.missing <= column.pooled.doubt:
        return []
    sites = [s for s, x in column.held.items() if s in filling and x.named.get(0) and not x.missing]
    for site in sites:
        faults.hint(
            column,
            site,
            f"In another column, {site} seems to write 0 for 'not measured'. If it does so here,"
            " no fix can tell those from true zeros, and the site has to export the column again.",
        )
    return sites


def without_codes(spread: Spread) -> Spread:
    """Without the codes that lie apart from its other values."""
    spread = spread.without(_flagrant_codes(spread))
    codes = spread.named.keys() & set(CODES)
    return spread.without(c for c in codes if lies_apart(c, spread.without([c])))


def _flagrant_codes(spread: Spread) -> set[float]:
    """Each is judged without the others, as 998 would make 999 seem ordinary."""
    codes = spread.named.keys() & set(CODES) - {0}
    rest = spread.without(codes)
    if rest.present < _ENOUGH:
        return set()
    return {code for code in codes if lies_apart(code, rest, _FLAGRANT)}


def lies_apart(code: float, rest: Spread, margin: float = 1) -> bool:
    """Whether it is further beyond the values' tail than that tail is long."""
    if rest.present < 1 or not rest.sd:
        return False
    low, first, third, high = rest.quantiles([_TAIL, 0.25, 0.75, 1 - _TAIL])
    values = np.unique(rest.points[0])
    if values[0] <= code <= values[-1]:
        return False
    # The next step of a scale is no placeholder, nor the far end of a long tail.
    step = 1.5 * float(np.median(np.diff(values))) if len(values) > 1 else 0
    if code < low:
        return bool(low - code > margin * max(first - low, step))
    return bool(code - high > margin * max(high - third, step))


def _reason(code: float, spread: Spread, elsewhere: Spread) -> str | None:
    own, elsewhere = without_codes(spread.without([code])), without_codes(elsewhere)
    if not elsewhere.sd:
        return None  # It may be a property of the site.
    rest, whose = (own, "its other") if own.present >= _ENOUGH else (elsewhere, "the other sites'")
    low, high = rest.quantiles([_TAIL, 1 - _TAIL])
    written = on_scale(10 * rest.sd)
    if lies_apart(code, rest) and (own.present >= _ENOUGH or _same_scale(own, elsewhere)):
        span = f"between {written(low)} and {written(high)}"
        return f"while most of {whose} values lie {span}"
    if not _same_scale(own, elsewhere) or own.present < _ENOUGH:
        return None
    gaps, gaps_elsewhere = (s.missing / s.rows for s in (spread, elsewhere))
    share = spread.named[code] / spread.present
    if spread.missing <= spread.doubt and gaps_elsewhere > max(share / 2, 4 * gaps):
        return (
            f"and hardly ever missing, while other sites lack {gaps_elsewhere:.0%} of their values"
            " and seldom have that one"
        )
    if code < 0 <= min(own.points[0][0], elsewhere.points[0][0]) and own.sd:
        return "while no other value is seen to be negative"
    heap = max([*own.named.values(), 2 * _UNSEEN])
    # People round, so heaps in the middle are common. In a tail there are none.
    if len(own.runs) > 1 and spread.named[code] > (3 if low < code < high else 1) * heap:
        return "far more often than any other, while other sites seldom have that value"
    return None


def _same_scale(own: Spread, elsewhere: Spread) -> bool:
    """Otherwise the value may be an ordinary one in other units."""
    if own.present < 1:
        return True
    low, high = elsewhere.quantiles([_TAIL, 1 - _TAIL])
    return bool(low <= own.quantiles([0.5])[0] <= high)
