"""Boosted trees as arrays: what is sent to the sites, and what a saved model holds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedskew_common.models.weights import Weights
from fedskew_common.stats.arrays import Floats
from fedskew_common.task.schema import Column, Task

VERSION = 1
MAX_DEPTH = 10
LEAF = -1

Values = NDArray[np.float32]
"""Rows x columns, as `ordered_columns` lists them. A category is its position; missing is NaN."""
Nodes = NDArray[np.int32]

_BY_NODE = {
    "column": np.int32,
    "threshold": np.float32,
    "missing_left": np.bool_,
    "left": np.int32,
    "value": np.float32,
}
_BY_TREE = {"root": np.int32, "output": np.int32}
_TYPES = _BY_NODE | _BY_TREE | {"base": np.float32}
_ROUTED_AT_ONCE = 2**18


def ordered_columns(task: Task) -> list[Column]:
    """The numbers first, as in a table's features."""
    return sorted(task.columns, key=lambda column: column.type != "number")


def column_values(features: NDArray[Any], task: Task) -> Values:
    """From a table's features, in which the categories are one-hot."""
    numbers = start = task.numeric_features
    values = np.empty((len(features), len(task.columns)), np.float32)
    values[:, :numbers] = features[:, :numbers]
    for at, column in enumerate(ordered_columns(task)[numbers:], numbers):
        hot = features[:, start : start + len(column.categories)]
        values[:, at] = np.where(hot.any(axis=1), hot.argmax(axis=1), np.nan)
        start += len(column.categories)
    return values


@dataclass(frozen=True, eq=False)
class Forest:
    """A row goes left if its number is below the threshold, or if its category is the threshold.

    An output is its base plus the values of the leaves that the row reaches in that output's trees.
    """

    numbers: int
    """How many of the columns are numbers."""
    base: NDArray[np.float32]
    root: Nodes
    output: NDArray[np.int32]
    column: NDArray[np.int32]
    threshold: NDArray[np.float32]
    missing_left: NDArray[np.bool_]
    left: Nodes
    """The right child is the next node."""
    value: NDArray[np.float32]

    @classmethod
    def empty(cls, task: Task, base: Floats) -> "Forest":
        arrays: dict[str, Any] = {name: np.zeros(0, kind) for name, kind in _TYPES.items()}
        arrays["base"] = base.astype(np.float32)
        return cls(task.numeric_features, **arrays)

    @classmethod
    def read(cls, arrays: Weights, task: Task) -> "Forest":
        """Raises ValueError unless they are trees for this task."""
        if np.ravel(arrays.get("version", [])).tolist() != [VERSION]:
            raise ValueError("the trees are in a format that this version cannot read")
        if task.kind != "table" or any(
            name not in arrays or arrays[name].ndim != 1 or arrays[name].dtype != np.dtype(kind)
            for name, kind in _TYPES.items()
        ):
            raise ValueError("the arrays are not those of trees")
        forest = cls(task.numeric_features, **{name: arrays[name] for name in _TYPES})
        if not forest._fits(task) or forest.depth() > MAX_DEPTH:
            raise ValueError("the trees do not fit their task")
        return forest

    def arrays(self) -> Weights:
        named = {name: getattr(self, name) for name in _TYPES}
        return named | {"version": np.array([VERSION], np.int32)}

    @property
    def trees(self) -> int:
        return len(self.root)

    @property
    def nodes(self) -> int:
        return len(self.column)

    def depth(self) -> int:
        """That of the deepest tree, counted no further than one past the limit."""
        nodes, depth = self.root, 0
        while depth <= MAX_DEPTH and len(nodes := nodes[self.column[nodes] != LEAF]):
            reached = np.zeros(self.nodes, bool)
            reached[self.left[nodes]] = reached[self.left[nodes] + 1] = True
            nodes, depth = np.flatnonzero(reached).astype(np.int32), depth + 1
        return depth

    def first(self, trees: int) -> "Forest":
        """Trees that were grown together interleave their nodes, so cut only between rounds."""
        nodes = self.root[trees] if trees < self.trees else self.nodes
        ends = dict.fromkeys(_BY_NODE, nodes) | dict.fromkeys(_BY_TREE, trees)
        return replace(self, **{name: getattr(self, name)[:end] for name, end in ends.items()})

    def extended(self, **more: Any) -> "Forest":
        grown: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), np.asarray(items, _TYPES[name])])
            for name, items in more.items()
        }
        return replace(self, **grown)

    def with_leaves(self, count: int) -> "Forest":
        blank = {name: np.zeros(count) for name in _BY_NODE}
        return self.extended(**blank | {"column": np.full(count, LEAF)})

    def starts_with(self, other: "Forest") -> bool:
        pairs = ((getattr(self, name), getattr(other, name)) for name in _TYPES)
        return all(np.array_equal(own[: len(start)], start) for own, start in pairs)

    def leaves(self, values: Values, roots: Nodes) -> Nodes:
        """Rows x roots: the leaf that each row reaches."""
        node = np.tile(roots, (len(values), 1))
        cells, row_starts = values.ravel(), np.arange(len(values))[:, None] * values.shape[1]
        while (inner := (column := self.column[node]) != LEAF).any():
            value, threshold = cells[row_starts + column], self.threshold[node]
            goes_left = np.where(column < self.numbers, value < threshold, value == threshold)
            goes_left |= np.isnan(value) & self.missing_left[node]
            node = np.where(inner, self.left[node] + ~goes_left, node)
        return node

    def outputs(self, values: Values) -> Floats:
        outputs = np.tile(self.base.astype(np.float64), (len(values), 1))
        self.add_to(outputs, values, 0)
        return outputs

    def add_to(self, outputs: Floats, values: Values, start: int) -> None:
        """The trees from `start` on, in turn, so that the sum is the same wherever it was cut."""
        step = max(_ROUTED_AT_ONCE // max(len(values), 1), 1)
        for first in range(start, self.trees, step):
            reached = self.value[self.leaves(values, self.root[first : first + step])]
            for output, of_tree in zip(self.output[first : first + step], reached.T, strict=True):
                outputs[:, output] += of_tree

    def _fits(self, task: Task) -> bool:
        sizes = [{len(getattr(self, name)) for name in names} for names in (_BY_NODE, _BY_TREE)]
        if sizes != [{self.nodes}, {self.trees}] or len(self.base) != task.outputs:
            return False
        inner = np.flatnonzero(self.column != LEAF)
        within = (
            (self.column, LEAF, len(task.columns)),
            (self.left[inner], inner + 1, self.nodes - 1),
            (self.root, 0, self.nodes),
            (self.output, 0, task.outputs),
        )
        return all(((low <= at) & (at < high)).all() for at, low, high in within) and all(
            np.isfinite(numbers).all() for numbers in (self.base, self.threshold, self.value)
        )
