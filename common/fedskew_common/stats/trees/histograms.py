"""Rows, gradients and curvatures, summed by node and bin.

They are whole numbers. So their sum over sites is exact, in any order, and the best split is the
one that the pooled rows give, even in a tie.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedskew_common.models.forest import Values, ordered_columns
from fedskew_common.models.weights import Weights
from fedskew_common.stats.arrays import Floats, Integers
from fedskew_common.task.schema import Task

ROWS, GRADIENT, CURVATURE = range(3)
"""The last axis of a histogram."""
UNIT = 2**24
"""What 1 is in a sum of gradients, curvatures or losses."""
LARGEST_SUM = 2**52
MAX_BINS = 1024

_CELLS_AT_ONCE = 2**19
_ABOVE_ALL = np.finfo(np.float32).max


def in_units(numbers: Floats) -> Floats:
    """Raises OverflowError if their sum would not be exact."""
    whole = np.rint(numbers * UNIT)
    if not (np.abs(whole).sum(axis=0) < LARGEST_SUM).all():
        raise OverflowError
    return whole


@dataclass(frozen=True, eq=False)
class Bins:
    """All columns' bins in one row. Each column's last bin holds its missing values."""

    cuts: list[NDArray[np.float32]]
    """Of each numeric column."""
    categories: list[int]
    """How many each of the other columns has."""

    @classmethod
    def of(cls, cuts: list[NDArray[np.float32]], task: Task) -> "Bins":
        return cls(cuts, [len(c.categories) for c in ordered_columns(task) if c.categories])

    @classmethod
    def read(cls, arrays: Weights, task: Task) -> "Bins":
        """Raises ValueError unless they are bins for this task."""
        cuts, counts = (arrays.get(name, np.zeros(())) for name in ("cuts", "counts"))
        if (
            (cuts.ndim, cuts.dtype, counts.dtype) != (1, np.dtype("float32"), np.dtype("int32"))
            or counts.shape != (task.numeric_features,)
            or not ((counts >= 0) & (counts < MAX_BINS)).all()
            or counts.sum() != len(cuts)
        ):
            raise ValueError("the bins do not fit the task")
        return cls.of(np.split(cuts, np.cumsum(counts))[:-1], task)

    @cached_property
    def arrays(self) -> Weights:
        return {
            "cuts": np.concatenate([np.zeros(0, np.float32), *self.cuts]),
            "counts": np.array([len(cuts) for cuts in self.cuts], np.int32),
        }

    @cached_property
    def sizes(self) -> Integers:
        return np.array([*(len(cuts) + 2 for cuts in self.cuts), *(n + 1 for n in self.categories)])

    @cached_property
    def starts(self) -> Integers:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def count(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def column(self) -> Integers:
        """Of each bin."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def threshold(self) -> NDArray[np.float32]:
        """That of a split at each bin."""
        numbers = [np.append(cuts, [_ABOVE_ALL] * 2) for cuts in self.cuts]
        categories = [np.arange(count + 1) for count in self.categories]
        return np.concatenate([*numbers, *categories]).astype(np.float32)

    def codes(self, values: Values) -> NDArray[np.uint16]:
        """Each cell's bin within its column."""
        codes = np.empty(values.shape, np.uint16)
        for at, cells in enumerate(values.T):
            known = np.searchsorted(self.cuts[at], cells, "right") if at < len(self.cuts) else cells
            codes[:, at] = np.where(np.isnan(cells), self.sizes[at] - 1, known)
        return codes

    def add(
        self,
        histograms: Integers,
        slots: Integers,
        codes: NDArray[np.uint16],
        gradient: Floats,
        curvature: Floats,
    ) -> None:
        """Adds each row to the histogram of its slot; a row in slot -1 to none."""
        columns, chosen = len(self.sizes), np.flatnonzero(slots >= 0)
        flat, step = histograms.reshape(-1, 3), max(_CELLS_AT_ONCE // len(self.sizes), 1)
        for start in range(0, len(chosen), step):
            rows = chosen[start : start + step]
            cells = (codes[rows] + self.starts + slots[rows, None] * self.count).ravel()
            flat[:, ROWS] += np.bincount(cells, minlength=len(flat))
            for part, of_rows in ((GRADIENT, gradient), (CURVATURE, curvature)):
                weights = np.repeat(of_rows[rows], columns)
                flat[:, part] += np.bincount(cells, weights, len(flat)).astype(np.int64)

    def totals(self, histograms: Integers) -> Integers:
        """Nodes x columns x 3. Every column holds each row once, so a node's are all the same."""
        return np.add.reduceat(histograms, self.starts, axis=1)
