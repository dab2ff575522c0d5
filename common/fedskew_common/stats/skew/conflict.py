"""Labels that conflict: like rows get one label at some clients, and another at the rest.

Other inputs make a foreign model guess. Other labels make it worse than guessing, since what it
has learned is there to be found, under the wrong name.
"""

import numpy as np

from fedskew_common.stats.arrays import Mask, ratio
from fedskew_common.stats.skew.comparison import Comparison, Lead

CLEAR = 4.0
"""Standard errors, by which models must be ahead on their own side and behind on the other."""
MIRRORED = 0.7
"""How far behind they must be, as a share of what wholly wrong labels would give."""


def find_conflict(matrix: Comparison) -> Mask:
    """The smaller side, or both if they are as large. Empty without a conflict."""
    nobody, lead = ~matrix.everyone, matrix.lead()
    if lead is None or np.isnan(lead.values).all():
        return nobody
    # Each model's leads follow one pattern or its opposite, whose signs are the two sides.
    even = np.nan_to_num(np.where(lead.values < 0, lead.values / lead.mirror, lead.values))
    pattern = np.linalg.svd(even, full_matrices=False)[2][0] * even.any(axis=0)
    few, many = sorted([pattern < 0, pattern > 0], key=np.sum)
    of_few, of_many = (matrix.home[:, side].any(axis=1, keepdims=True) for side in (few, many))

    ahead, error = _mean(lead, of_few & few | of_many & many)
    ways = [way for way in (of_many & few, of_few & many) if _mean(lead, way)[1]]
    if not ways or ahead <= CLEAR * error:
        return nobody
    expected = max(MIRRORED * lead.mirror * ahead, lead.by_inputs)
    behind, error = _mean(lead, np.any(ways, axis=0))
    if -behind < max(expected, CLEAR * error) or any(
        -_mean(lead, w)[0] < expected / 2 for w in ways
    ):
        return nobody
    if few.sum() == many.sum():
        return np.asarray(few | many)
    # A client that only leans that way, by the luck of a few rows, is not named.
    for client in np.flatnonzero(few) if few.sum() > 1 else ():
        behind, error = _mean(lead, of_many & (np.arange(len(few)) == client))
        few[client] = not error or -behind >= max(expected / 2, error)
    return np.asarray(few)


def _mean(lead: Lead, cells: Mask) -> tuple[float, float]:
    """With its error, which is 0 without cells. Models share a client's rows, and so its luck."""
    cells = cells & ~np.isnan(lead.values)
    means, errors = (
        ratio(np.where(cells, array, 0).sum(axis=0), cells.sum(axis=0))
        for array in (lead.values, lead.errors)
    )
    if not (weight := ratio(np.ones(1), errors**2)).any():
        return 0.0, 0.0
    return float(weight @ means / weight.sum()), float(weight.sum() ** -0.5)
