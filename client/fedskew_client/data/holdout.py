"""Holding rows out: stratified by label, with each patient's rows on one side."""

import numpy as np

from fedskew_common.base.seeds import generator
from fedskew_common.stats.arrays import Integers


def units(y: Integers, groups: Integers | None) -> tuple[Integers, Integers]:
    """The unit (group, or else row) of each row, and the label of each unit.

    A group counts under its rarest label, so that rare classes reach both sides of a split.
    """
    if groups is None:
        return np.arange(len(y)), y
    _, unit = np.unique(groups, return_inverse=True)
    rarest_first = np.lexsort((y, np.bincount(y)[y]))
    _, first = np.unique(unit[rarest_first], return_index=True)
    return unit, y[rarest_first][first]


def hold_out(
    y: Integers, groups: Integers | None, share: float, key: int | str
) -> tuple[Integers, Integers]:
    """The positions to keep and to hold out. `share` counts groups where there are any.

    Each side gets at least one unit if there are two. A lone unit is kept.
    """
    unit, labels = units(y, groups)
    count = len(labels)
    wanted = min(max(round(count * share), 1), count - 1)
    held = np.zeros(count, dtype=bool)
    if wanted > 0:
        # Even steps through the units, sorted by label, take each class's share to within one.
        order = np.lexsort((generator("hold out", key).random(count), labels))
        held[order[(2 * np.arange(wanted) + 1) * count // (2 * wanted)]] = True
    return np.flatnonzero(~held[unit]), np.flatnonzero(held[unit])


def with_each_owner(sides: tuple[Integers, Integers], owner: Integers) -> tuple[Integers, Integers]:
    """Holds out the last row of any owner that has several, and none of them held out."""
    kept, held = sides
    rows = np.bincount(owner)
    owners, from_end = np.unique(owner[kept][::-1], return_index=True)
    moved = kept[::-1][from_end][(rows[owners] > 1) & ~np.isin(owners, owner[held])]
    return np.setdiff1d(kept, moved), np.union1d(held, moved)
