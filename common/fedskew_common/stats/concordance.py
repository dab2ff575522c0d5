"""Harrell's C-index (Harrell et al., JAMA 1982), with its standard error.

Two rows can be compared if one had the event while the other was still followed. A row that is
censored at the time of an event outlived it, and two events at one time cannot be compared.
"""

import math

import numpy as np

from fedskew_common.stats.arrays import Floats, Integers, Mask
from fedskew_common.stats.errors import error_of_sum

TIED_RISK = 1e-8
"""Risks this close count as equal, as in scikit-survival."""
_ENOUGH_TOSSES = 100


def concordance(
    event: Mask, time: Floats, risk: Floats, groups: Integers | None = None
) -> tuple[float, float] | None:
    """The share of pairs in which the higher risk had the event first, and its standard error.

    None where no pair can be compared.
    """
    # On this clock, an event can be compared with just the rows whose tick is later.
    tick = 2 * np.unique(time, return_inverse=True)[1] + ~event
    outlived_by, lower, not_higher = np.zeros((3, len(tick)))
    outlived_by[event], lower[event], not_higher[event] = _later(
        tick, risk, tick[event], risk[event]
    )
    if not (pairs := outlived_by.sum()):
        return None
    agreeing = (lower + not_higher) / 2
    value = float(agreeing.sum() / pairs)

    outlives, higher, not_lower = _later(-tick[event], -risk[event], -tick, -risk)
    influence = agreeing + (higher + not_lower) / 2 - value * (outlived_by + outlives)
    # With a few events the first estimate can be 0. The spread under random risks (Gehan, 1965)
    # says how many coin tosses the pairs are worth, and bounds it from below.
    tosses = 3 * pairs**2 / (pairs + np.square(outlived_by - outlives).sum())
    level = (value * tosses + 1) / (tosses + 2)
    # The bound overstates a good model's error by several percent, so with many events it fades.
    least = math.sqrt(level * (1 - level) / (tosses + 2) * min(_ENOUGH_TOSSES / tosses, 1))
    return value, max(error_of_sum(influence / pairs, groups), least)


def _later(
    ticks: Integers, risks: Floats, after: Integers, than: Floats
) -> tuple[Integers, Integers, Integers]:
    """For each `after`: the rows with a later tick; of those, the ones with a risk below `than`;
    and the ones with a risk that is not above it.
    """
    order = np.argsort(-ticks, kind="stable")
    later = np.searchsorted(-ticks[order], -after)
    levels, ranks = np.unique(risks[order], return_inverse=True)
    below = np.searchsorted(levels, than - TIED_RISK, "left")
    not_above = np.searchsorted(levels, than + TIED_RISK, "right")
    counts = _count_below(ranks, np.tile(later, 2), np.concatenate([below, not_above]))
    return later, counts[: len(later)], counts[len(later) :]


def _count_below(ranks: Integers, lengths: Integers, bounds: Integers) -> Integers:
    """How many of the first `length` ranks are under `bound`, in n log n squared steps.

    A prefix is a union of blocks whose sizes are powers of two, and each is searched once sorted.
    """
    counts, span = np.zeros(len(lengths), np.int64), len(ranks) + 1
    for power in range(len(ranks).bit_length()):
        keys = np.sort((np.arange(len(ranks)) >> power) * span + ranks)
        asks = (lengths >> power) & 1 == 1
        block = (lengths[asks] >> power) - 1
        counts[asks] += np.searchsorted(keys, block * span + bounds[asks]) - (block << power)
    return counts
