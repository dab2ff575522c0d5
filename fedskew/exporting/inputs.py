"""What an exported model and its card agree on about a table's inputs."""

import math

from fedskew_common.base.text import as_number
from fedskew_common.task.schema import Column, Task

_OUTPUTS = ("prediction", "probabilities", "risk")


def input_name(column: Column) -> str:
    """The column's own, unless an output has it."""
    return f"{column.name} (input)" if column.name in _OUTPUTS else column.name


def missing_codes(column: Column, task: Task) -> list[float]:
    """The numbers that stand for no value, such as -99."""
    codes = map(as_number, (*task.missing, *column.missing))
    return sorted({code for code in codes if not math.isnan(code)})
