"""A saved model as ONNX: the task's encoding, then the family's half, then the target's."""

import numpy as np

from fedskew.exporting.inputs import input_name, missing_codes
from fedskew_client.learners.families.base import Family
from fedskew_common.base.text import fold
from fedskew_common.models.graph import ML, Graph
from fedskew_common.task.schema import Column, Task


def graph_of(model: Family, hazard: float | None = None) -> Graph:
    """With the baseline's cumulative `hazard` at some time, it also gives the risk by then."""
    graph, card = Graph(), model.card
    outputs = graph.cast(model.to_onnx(graph, _rows(graph, card.task)), np.float64)
    card.task.labels.to_onnx(graph, outputs, card.label_scaling)
    if hazard is not None:
        total = graph.step("Mul", graph.step("Exp", graph.first_column(outputs)), -hazard)
        graph.output("risk", graph.step("Sub", 1.0, graph.step("Exp", total)), np.float64)
    return graph


def _rows(graph: Graph, task: Task) -> str:
    """As `Family.outputs` is given them."""
    if task.size and task.channels:
        return graph.input("image", np.uint8, *task.size, task.channels)
    if task.shape:
        return graph.input("x", np.float32, *task.shape)
    features = {column.name: _features(graph, column, task) for column in task.columns}
    numbers_first = sorted(task.columns, key=lambda column: column.type != "number")
    return graph.step("Concat", *(features[column.name] for column in numbers_first), axis=1)


def _numbers(graph: Graph, cells: str, column: Column, task: Task) -> str:
    """A code for no value, and a number outside its column's range, count as missing."""
    tests = [("Equal", code) for code in missing_codes(column, task)]
    tests += zip(("Less", "Greater"), column.range or (), strict=False)
    for test, number in tests:
        invalid = graph.step(test, cells, np.float32(number))
        cells = graph.step("Where", invalid, np.float32(np.nan), cells)
    return cells


def _features(graph: Graph, column: Column, task: Task) -> str:
    cells = graph.input(input_name(column), np.float32 if column.type == "number" else str)
    cells = graph.step("Unsqueeze", cells, np.array([1]))
    if column.type == "number":
        return _numbers(graph, cells, column, task)
    # ONNX cannot fold text as the readers do, so it is given the usual spellings.
    known = {
        spelling: position
        for position, name in enumerate(column.categories)
        for spelling in (name, name.lower(), name.upper(), name.capitalize(), f"{name}.0")
        if fold(spelling) == fold(name)
    }
    positions = graph.step(
        "LabelEncoder",
        cells,
        domain=ML,
        keys_strings=list(known),
        values_int64s=list(known.values()),
        default_int64=-1,
    )
    return graph.cast(graph.step("Equal", positions, np.arange(len(column.categories))), np.float32)
