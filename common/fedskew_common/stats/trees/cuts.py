"""Cuts a numeric column into bins of about equal counts, from summed counts alone.

All float32 numbers, in order, are one range. Each pass divides into sixteen those ranges that hold
more than a bin's share of all the rows, and counts the rows in each part. No range depends on any
one value, so nobody's minimum or maximum is needed, and the cuts are the same however the rows are
dealt to sites. A site whose units are wrong gets bins of its own.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedskew_common.stats.arrays import Integers

PARTS = 16
PASSES = 8
"""After these, a range is a single float32."""

_SIGN = 2**31


def ranks(numbers: NDArray[np.float32]) -> Integers:
    """The place of each among all float32 numbers, sorted. Missing ones are left out."""
    bits = (numbers[~np.isnan(numbers)] + np.float32(0)).view(np.uint32).astype(np.int64)
    return np.sort(np.where(bits < _SIGN, bits + _SIGN, 2 * _SIGN - 1 - bits))


def count_parts(ranked: Integers, starts: Integers, step: int) -> Integers:
    """Ranges x PARTS: the rows in each part of the ranges that pass number `step` divides."""
    return np.diff(np.searchsorted(ranked, starts[:, None] + _width(step) * np.arange(PARTS + 1)))


@dataclass
class CutSearch:
    """For one column. Give `add` the counts of `crowded` until none is left."""

    bins: int
    least: int
    """Rows in a bin."""
    crowded: Integers = field(default_factory=lambda: np.zeros(1, np.int64))
    """Where the ranges start that the next pass divides."""
    _rows: int = 0
    _settled: list[tuple[int, int, int]] = field(default_factory=list)
    """The start, end and rows of each occupied range that is divided no further."""

    def add(self, step: int, counts: Integers) -> None:
        self._rows = self._rows or int(counts.sum())
        starts = self.crowded[:, None] + _width(step) * np.arange(PARTS)
        divide = (counts > max(self._rows / self.bins, self.least)) & (step < PASSES - 1)
        keep = ~divide & (counts > 0)
        found = zip(starts[keep].tolist(), counts[keep].tolist(), strict=True)
        self._settled += [(start, start + _width(step), rows) for start, rows in found]
        self.crowded = starts[divide]

    def cuts(self) -> NDArray[np.float32]:
        """Each lies midway between two occupied ranges. A number at a cut is in the bin above."""
        if not self._settled:
            return np.zeros(0, np.float32)
        starts, ends, rows = np.array(sorted(self._settled)).T
        target = max(self._rows / self.bins, self.least)
        while len(firsts := _first_ranges(rows.tolist(), target, self.least)) >= self.bins:
            target *= 1.1
        return ((_number(ends[firsts - 1]) + _number(starts[firsts])) / 2).astype(np.float32)


def _first_ranges(counts: list[int], target: float, least: int) -> Integers:
    """The first range of each bin but the lowest. A value that fills a bin begins one."""
    firsts, held, left = [], 0, sum(counts)
    for at, rows in enumerate(counts):
        if min(held, left) >= least and (rows >= target or held + rows / 2 > target):
            firsts.append(at)
            held = 0
        held, left = held + rows, left - rows
    return np.array(firsts, np.int64)


def _width(step: int) -> int:
    return int(PARTS ** (PASSES - 1 - step))


def _number(rank: Integers) -> NDArray[np.float64]:
    bits = np.where(rank >= _SIGN, rank - _SIGN, 2 * _SIGN - 1 - rank)
    return bits.astype(np.uint32).view(np.float32).astype(np.float64)
