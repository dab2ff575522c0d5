"""A site's half of boosted trees. What it keeps between requests only saves work."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedskew_client.data.shard import Part
from fedskew_client.learners.families.base import in_blocks
from fedskew_common.models.forest import Forest, Nodes, column_values
from fedskew_common.models.weights import Weights
from fedskew_common.stats.arrays import Floats, Integers
from fedskew_common.stats.trees.cuts import PARTS, count_parts, ranks
from fedskew_common.stats.trees.histograms import Bins, in_units
from fedskew_common.stats.trees.losses import Loss
from fedskew_common.task.schema import Task


@dataclass(frozen=True)
class _Round:
    """All that follows from the finished trees."""

    forest: Forest
    loss: Loss
    outputs: Floats
    gradient: Floats
    curvature: Floats
    validation: Integers


class TreeLearner:
    def __init__(self, part: Part, task: Task, fitted: Integers, held: Integers) -> None:
        """`fitted` and `held` are positions in the training part. The latter are for validation."""
        self.part = part
        self.rows = len(fitted)
        order = np.concatenate([fitted, held])
        values = [column_values(block, task) for block in in_blocks(part.x, task.input_shape[0])]
        self._values, self._y = np.concatenate(values)[order], part.y[order]
        self._numbers = task.numeric_features
        self._binned: tuple[Bins, NDArray[np.uint16]] | None = None
        self._round: _Round | None = None

    def count(self, columns: Integers, starts: Integers, step: int) -> Integers:
        counts = np.zeros((len(starts), PARTS), np.int64)
        for column in np.unique(columns):
            own = columns == column
            counts[own] = count_parts(self._ranks[column], starts[own], step)
        return counts

    def sums(self, forest: Forest, grown: int, nodes: Nodes, bins: Bins, loss: Loss) -> Weights:
        """Raises ValueError or OverflowError."""
        now, codes = self._after(forest.first(grown), loss), self._codes(bins)
        slots = np.full(forest.nodes, -1)
        slots[nodes] = np.arange(len(nodes))
        histograms = np.zeros((len(nodes), bins.count, 3), np.int64)
        for tree in range(grown, forest.trees):
            leaves = forest.leaves(self._values[: self.rows], forest.root[tree : tree + 1])[:, 0]
            output = forest.output[tree]
            bins.add(
                histograms, slots[leaves], codes, now.gradient[:, output], now.curvature[:, output]
            )
        return {"histograms": histograms, "validation": now.validation}

    @cached_property
    def _ranks(self) -> list[Integers]:
        return [ranks(cells) for cells in self._values[: self.rows, : self._numbers].T]

    def _codes(self, bins: Bins) -> NDArray[np.uint16]:
        if self._binned is None or not all(
            np.array_equal(array, bins.arrays[name])
            for name, array in self._binned[0].arrays.items()
        ):
            self.__dict__.pop("_ranks", None)  # The search for cuts is over.
            self._binned = bins, bins.codes(self._values[: self.rows])
        return self._binned[1]

    def _after(self, forest: Forest, loss: Loss) -> _Round:
        last, y, rows = self._round, self._y, self.rows
        if last and last.loss == loss and forest.starts_with(last.forest):
            if forest.trees == last.forest.trees:
                return last
            outputs = last.outputs.copy()
            forest.add_to(outputs, self._values, last.forest.trees)
        else:
            outputs = forest.outputs(self._values)
        gradient, curvature = map(in_units, loss.derivatives(y[:rows], outputs[:rows]))
        losses = in_units(loss.of_rows(y[rows:], outputs[rows:]))
        validation = np.array([len(losses), losses.sum()], np.int64)
        self._round = _Round(forest, loss, outputs, gradient, curvature, validation)
        return self._round
