"""Saved boosted trees. `fedskew_common.models.forest` says what their arrays are."""

from typing import TYPE_CHECKING

import numpy as np

from fedskew_client.data.shard import Rows
from fedskew_client.learners.families.base import Family, in_blocks
from fedskew_client.refusal import Refusal
from fedskew_common.models.forest import LEAF, Forest, column_values, ordered_columns
from fedskew_common.models.weights import Weights
from fedskew_common.stats.arrays import Floats

if TYPE_CHECKING:
    from fedskew_common.models.graph import Graph


class Trees(Family):
    def outputs(self, rows: Rows) -> Floats:
        task, forest = self.card.task, self._forest()
        blocks = in_blocks(rows, task.input_shape[0])
        return np.concatenate([forest.outputs(column_values(block, task)) for block in blocks])

    def shifted(self, offsets: Floats) -> Weights:
        return self.weights | {"base": (self._forest().base + offsets).astype(np.float32)}

    def to_onnx(self, graph: "Graph", rows: str) -> str:
        """All trees go down a level at a time. ONNX's own tree operator would sum in float32."""
        forest, values, step = self._forest(), self._onnx_values(graph, rows), graph.step
        leaf, own = forest.column == LEAF, np.arange(forest.nodes)
        category = forest.column >= forest.numbers
        left, right = np.where(leaf, own, forest.left), np.where(leaf, own, forest.left + 1)
        by_node = {
            "column": np.where(leaf, 0, forest.column).astype(np.int64),
            "low": np.where(category, forest.threshold, np.float32(-np.inf)),
            "high": forest.threshold + category,
            "left": left,
            "right": right,
            "missing": np.where(forest.missing_left, left, right),
        }
        tables = {name: step("Identity", array) for name, array in by_node.items()}
        shape = step("Concat", step("Shape", values, end=1), np.array([1]), axis=0)
        node = step("Expand", forest.root.astype(np.int64), shape)
        for _ in range(forest.depth()):
            at = {name: step("Gather", table, node) for name, table in tables.items()}
            value = step("GatherElements", values, at["column"], axis=1)
            within = step("GreaterOrEqual", value, at["low"]), step("Less", value, at["high"])
            known = step("Where", step("And", *within), at["left"], at["right"])
            node = step("Where", step("IsNaN", value), at["missing"], known)
        reached = step("Gather", forest.value.astype(np.float64), node)
        sums = step("MatMul", reached, np.eye(len(forest.base))[forest.output])
        return step("Add", sums, forest.base.astype(np.float64))

    def _onnx_values(self, graph: "Graph", rows: str) -> str:
        """As `column_values` gives them."""
        task, step = self.card.task, graph.step
        start = task.numeric_features
        columns = [step("Gather", rows, np.arange(start), axis=1)] if start else []
        for column in ordered_columns(task)[start:]:
            positions = np.arange(len(column.categories))
            hot = step("Gather", rows, start + positions, axis=1)
            position = graph.cast(step("ArgMax", hot, axis=1), np.float32)
            given = graph.cast(step("ReduceMax", hot, np.array([1])), bool)
            columns.append(step("Where", given, position, np.float32(np.nan)))
            start += len(positions)
        return step("Concat", *columns, axis=1)

    def _forest(self) -> Forest:
        try:
            return Forest.read(self.weights, self.card.task)
        except ValueError as error:
            raise Refusal(str(error)) from None
