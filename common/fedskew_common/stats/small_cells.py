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
