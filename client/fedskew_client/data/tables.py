"""A table's rows as the task's features and classes."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedskew_client.data.cells import distinct, numbers
from fedskew_client.data.contents import Contents, listed, multi_label, unknown_class
from fedskew_client.data.holdout import Numbers
from fedskew_client.data.limits import MAX_ARRAY_BYTES, require_at_most
from fedskew_client.data.shard import Part
from fedskew_client.data.sheets import Sheet, read_sheet
from fedskew_common.base.errors import ShardError, TaskMismatch
from fedskew_common.task.schema import Column, Task, fold


def table_contents(path: Path, task: Task, by: str | None) -> Contents:
    if not task.label:
        raise ShardError(
            f'The task names no label, and {path} needs one. Add label = "COLUMN" to it.',
            "its task names no label",
        )
    known = [*filter(None, [task.label, task.group, by]), *(c.name for c in task.columns)]
    sheet = labelled(read_sheet(path, task.reading, known, task.missing), task.label)
    y = _classes(sheet, task, task.label)
    x, missing = _features(sheet, task)
    groups = _ids(sheet, task.group)[0] if task.group else None
    owners = None
    if by:
        codes, values = _ids(sheet, by)
        owners = [np.array(values)[codes]]
    warnings = list(sheet.warnings)
    if extra := sheet.names.keys() - {fold(name) for name in [*known, *task.ignore]}:
        unused = listed(sheet.names[name] for name in sorted(extra))
        warnings.append(f"Columns that the task does not name are not used: {unused}.")
    return Contents(task, [Part(x, y, groups)], owners, missing, warnings)


def table_inputs(path: Path, task: Task) -> tuple[NDArray[np.float32], list[str]]:
    sheet = read_sheet(path, task.reading, [column.name for column in task.columns], task.missing)
    return _features(sheet, task)[0], [f"row {row}" for row in sheet.cells.index]


def labelled(sheet: Sheet, label: str) -> Sheet:
    """The sheet without its rows that have no label."""
    blank = sheet.column(label) == ""
    if not blank.any():
        return sheet
    if blank.all():
        raise ShardError(
            f"{sheet.path} has no value under {label!r}. Fill it in.", "its table has no labels"
        )
    warning = (
        f"Rows of {sheet.path.name} without a label are left out: {blank.sum():,}, "
        f"from row {blank.idxmax()}."
    )
    return replace(sheet, cells=sheet.cells[~blank], warnings=[*sheet.warnings, warning])


def refuse_combined(label: str, labels: Collection[str], where: str) -> None:
    """Refuse a label such as `flu|asthma` that lists others."""
    parts = {fold(part) for part in re.split(r"[|;,]", label)}
    if len(parts) > 1 and not label.replace(",", "").isdigit() and all(p in labels for p in parts):
        raise multi_label(f"{where}: {label!r} names several classes")


def _classes(sheet: Sheet, task: Task, label: str) -> Numbers:
    cells = sheet.column(label)
    codes, values = distinct(cells)
    known = task.class_numbers()
    y: Numbers = np.array([known.get(value, -1) for value in values], dtype=np.int64)[codes]
    if (y < 0).any():
        row = cells.index[y.argmin()]
        refuse_combined(cells[row], known, sheet.where(row, label))
        raise unknown_class(sheet.where(row, label), cells[row][:60], task.classes)
    return y


def _features(sheet: Sheet, task: Task) -> tuple[NDArray[np.float32], dict[str, int]]:
    shape = (len(sheet.cells), *task.input_shape)
    require_at_most(4 * shape[0] * shape[1], MAX_ARRAY_BYTES, "bytes of features", sheet.path)
    x = np.zeros(shape, dtype=np.float32)
    missing, at = {}, 0
    for column in sorted(task.columns, key=lambda column: column.type != "number"):
        cells = sheet.column(column.name)
        if count := int((cells == "").sum()):
            missing[column.name] = count
        if column.type == "number":
            x[:, at] = numbers(sheet, cells)
        else:
            category = _categories(sheet, column)
            x[category >= 0, at + category[category >= 0]] = 1
        at += len(column.categories) or 1
    return x, missing


def _categories(sheet: Sheet, column: Column) -> Numbers:
    """Each cell's position among the column's categories, or -1 where it is missing."""
    cells = sheet.column(column.name)
    codes, values = distinct(cells)
    known = {"": -1} | {fold(name): at for at, name in enumerate(column.categories)}
    for code, value in enumerate(values):
        if value not in known:
            row = cells.index[(codes == code).argmax()]
            raise TaskMismatch(
                f"{sheet.where(row, column.name)}: {cells[row][:60]!r} is not one of its "
                f"categories ({listed(column.categories)}). Correct it, or add it to every "
                "site's task.",
                f"its column {column.name!r} has a value that is not among the task's categories",
            )
    positions: Numbers = np.array([known[value] for value in values])[codes]
    return positions


def _ids(sheet: Sheet, name: str) -> tuple[Numbers, list[str]]:
    public = "its grouping column is absent or has empty cells"
    try:
        cells = sheet.column(name)
    except ShardError as error:
        raise TaskMismatch(str(error), public) from None
    if (blank := cells == "").any():
        raise TaskMismatch(
            f"{sheet.where(blank.idxmax(), name)} is empty. Every row needs a value there.", public
        )
    return distinct(cells)
