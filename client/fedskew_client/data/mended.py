"""Fixes and valid ranges for shards that are not read cell by cell: arrays and images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedskew_client.data.arrays import checked_rows, missing_numbers
from fedskew_client.data.contents import Contents
from fedskew_client.data.fixing import MISSING, Fixing
from fedskew_client.data.shard import Part
from fedskew_common.base.text import as_number
from fedskew_common.stats.arrays import Integers
from fedskew_common.task.schema import Task
from fedskew_common.task.targets.base import Labels, Vocabulary


def mended_contents(contents: Contents, fixing: Fixing, source: object) -> Contents:
    task = contents.task
    parts = [replace(part, y=_labels(part, task, fixing)) for part in contents.parts]
    missing = contents.missing
    if _may_change(task, fixing):
        x = mended_rows(np.concatenate([np.asarray(p.x) for p in parts]), task, fixing, source)
        xs = np.split(x, np.cumsum([len(part) for part in parts])[:-1])
        parts = [replace(part, x=x) for part, x in zip(parts, xs, strict=True)]
        missing = missing_numbers(xs, task)
    return replace(
        contents, parts=parts, missing=missing, fixes=fixing.applied, ruled_out=fixing.ruled_out
    )


def mended_rows(x: NDArray[Any], task: Task, fixing: Fixing, source: object) -> NDArray[Any]:
    """A table's features: its numbers, then its one-hot categories."""
    if not _may_change(task, fixing):
        return x
    x, first = x.copy(), 0
    for column in sorted(task.columns, key=lambda column: column.type == "category"):
        cells = x[:, first : (first := first + (len(column.categories) or 1))]
        if not column.categories:
            coded = np.isin(cells[:, 0], np.array(list(map(as_number, column.missing)), x.dtype))
            values = np.where(coded, np.nan, cells[:, 0].astype(np.float64))
            with np.errstate(over="ignore"):
                cells[:, 0] = fixing.valid_numbers(column, values)
        elif fixing.of(column.name):
            codes = np.where(cells.any(axis=1), cells.argmax(axis=1), MISSING)
            found = _fixed_codes(column.name, codes, column.categories, fixing)
            cells[:] = found[:, None] == np.arange(cells.shape[1])
    return checked_rows(x, source)


def _may_change(task: Task, fixing: Fixing) -> bool:
    return any(column.range or column.missing or fixing.of(column.name) for column in task.columns)


def _labels(part: Part, task: Task, fixing: Fixing) -> Labels:
    for name in filter(None, [task.label_name, task.time]):
        for at, fix in fixing.of(name):
            if not (fix.swap and task.classes):
                raise fixing.misfit(
                    at,
                    "in an npz file or an image folder, the only fix of a label is a swap of two"
                    " classes. Correct the shard itself",
                )
    if not fixing.of(task.label_name):
        return part.y
    return _fixed_codes(task.label_name, part.y, task.classes, fixing)


def _fixed_codes(name: str, codes: Integers, names: Sequence[str], fixing: Fixing) -> Integers:
    """The code -1 is a missing value."""
    found: Integers = fixing.positions(name, codes, [*names, ""], Vocabulary.of(names))[codes]
    return found
