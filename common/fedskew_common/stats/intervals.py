"""95% intervals that stay within a score's range."""

import math

import scipy

LEVEL = 0.95


def interval(
    value: float, error: float, units: float, low: float = -math.inf, high: float = math.inf
) -> tuple[float, float]:
    """Of a score between `low` and `high`, that rests on so many independent rows."""
    reach = float(scipy.special.stdtrit(max(units - 1, 1), (1 + LEVEL) / 2))
    if math.isfinite(low) and math.isfinite(high):
        ends = _wilson((value - low) / (high - low), error / (high - low), units, reach)
        return min(low + ends[0] * (high - low), value), max(low + ends[1] * (high - low), value)
    bound = low if math.isfinite(low) else high
    if not math.isfinite(bound) or value == bound:
        return max(value - reach * error, low), min(value + reach * error, high)
    # Errors of size are skewed, and their logarithms much less so.
    factor = math.exp(min(reach * error / abs(value - bound), 100))
    ends = bound + (value - bound) / factor, bound + (value - bound) * factor
    return min(ends), max(ends)


def _wilson(share: float, error: float, units: float, reach: float) -> tuple[float, float]:
    """Wilson's (1927), with as many trials as would give this error (Korn and Graubard, 1998)."""
    if 0 < share < 1:
        if not error:
            return share, share
        trials = share * (1 - share) / error**2
    else:  # Half a miss would give this error.
        trials = min(math.sqrt(0.5) / error, units) if error else units
    pull = reach**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(centre - half, 0), min(centre + half, 1)
