"""Counts of each class by predicted risk, which add up over sites.

A site sorts the rows of one class by their logit, and cuts them into cells of at least `min_cell`
rows. Only each cell's count, mean and deviation leave. The server spreads a cell over fixed bins as
a normal curve, which keeps both moments: putting it all at its mean would flatter small sites.
"""

from typing import Annotated

import numpy as np
import scipy
from pydantic import Field

from fedskew_common.base.schema import Count
from fedskew_common.stats.arrays import Floats

MOST_CELLS = 200
_MOST_TOGETHER = 1000
"""Of one class at a site, where each category of a column has cells of its own."""
BINS = 1000
_BOLDEST = 1e6

_Logit = Annotated[float, Field(ge=-_BOLDEST, le=_BOLDEST)]
Cell = tuple[Count, _Logit, Annotated[_Logit, Field(ge=0)]]
"""Rows, and the mean and deviation of their logits."""
Cells = Annotated[list[Cell], Field(max_length=_MOST_TOGETHER)]

# Narrow near even odds, and still fine enough for rare outcomes and for bold models.
_GRID = np.sinh(np.linspace(-4.5, 4.5, BINS + 1))
EDGES = np.concatenate([[-np.inf], _GRID[1:-1], [np.inf]])
CENTRES = (_GRID[1:] + _GRID[:-1]) / 2


def bounded(logit: Floats) -> Floats:
    return np.clip(logit, -_BOLDEST / 2, _BOLDEST / 2)


def cells_for_each(parts: int) -> int:
    return min(MOST_CELLS, _MOST_TOGETHER // parts)


def cells_of(logit: Floats, min_cell: int, most: int = MOST_CELLS) -> list[Cell]:
    """`logit` is empty, or has at least `min_cell` values."""
    if not len(logit):
        return []
    parts = np.array_split(np.sort(logit), min(len(logit) // min_cell, most))
    return [(len(part), float(part.mean()), float(part.std())) for part in parts]


def rows_below(cells: list[Cell], logits: Floats) -> Floats:
    """How many of the cells' rows lie under each of these logits, as far as the cells tell."""
    if not cells:
        return np.zeros(len(logits))
    rows, mean, deviation = np.array(cells).T[:, :, None]
    # Just above the mean, so that equal logits stay together even on the edge of a bin.
    shares = scipy.special.ndtr((logits - mean - 1e-9) / np.maximum(deviation, 1e-12))
    below: Floats = (rows * shares).sum(axis=0)
    return below


def binned(cells: list[Cell]) -> Floats:
    return np.diff(rows_below(cells, EDGES))
