"""Withholding counts that are small enough to point at a person."""

import numpy as np

from fedskew_common.stats.arrays import Integers, Mask


def too_small(counts: Integers, min_cell: int) -> Mask:
    """The cells to withhold: the small ones, and more where their total would be small too."""
    withheld = (counts > 0) & (counts < min_cell)
    for cell in np.argsort(counts, kind="stable"):
        if not 0 < counts[withheld].sum() < min_cell:
            break
        withheld[cell] |= counts[cell] > 0
    return withheld


def merged(counts: Integers, small: Mask, min_cell: int) -> Integers | None:
    """For each cell of a table whose total is known, the cell in which its rows are counted.

    The small cells go into the first large one. If that one is so small itself that the total
    would pin them down, it goes along into the next. None if no cell can take them.
    """
    into = np.arange(len(counts))
    if not small.any():
        return into
    moved, least = small.copy(), small.sum() + min_cell - 2
    for cell in np.flatnonzero((counts > 0) & ~small):
        moved[cell], least = True, least + min_cell
        if counts[moved].sum() >= least:
            return np.where(moved, cell, into)
    return None
