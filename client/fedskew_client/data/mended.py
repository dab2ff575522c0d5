"""Fixes for the shards that are not read cell by cell: npz files and image folders."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedskew_client.data.arrays import checked_rows, missing_numbers
from fedskew_client.data.contents import Contents
from fedskew_client.data.fixing import Fixing
from fedskew_client.data.shard import Part
from fedskew_common.stats.arrays import Integers
from fedskew_common.task.schema import Task
from fedskew_common.task.targets.base import Labels, Vocabulary


def mended_contents(contents: Contents, fixing: Fixing, source: object) -> Contents:
    task = contents.task
    parts = [replace(part, y=_labels(part, task, fixing)) for part in contents.parts]
    missing = contents.missing
    if task.kind == "table":
        xs = [mended_rows(np.asarray(part.x), task, fixing, source) for part in parts]
        parts = [replace(part, x=x) for part, x in zip(parts, xs, strict=True)]
        missing = missing_numbers(xs, task)
    return replace(contents, parts=parts, missing=missing, fixes=fixing.applied)


def mended_rows(x: NDArray[Any], task: Task, fixing: Fixing, source: object) -> NDArray[Any]:
    """A table's features: its numbers, then its one-hot categories."""
    if not any(fixing.of(column.name) for column in task.columns):
        return x
    x, first = x.copy(), 0
    for column in sorted(task.columns, key=lambda column: column.type == "category"):
        cells = x[:, first : (first := first + (len(column.categories) or 1))]
        if not fixing.of(column.name):
            continue
        if column.vocabulary is None:
            with np.errstate(over="ignore"):
                cells[:, 0] = fixing.numbers(column.name, cells[:, 0].astype(np.float64))
        else:
            codes = np.where(cells.any(axis=1), cells.argmax(axis=1), -1)
            found = _fixed_codes(column.name, codes, column.vocabulary, fixing)
            cells[:] = found[:, None] == np.arange(cells.shape[1])
    return checked_rows(x, source)


def _labels(part: Part, task: Task, fixing: Fixing) -> Labels:
    for name in filter(None, [fixing.label, task.time]):
        for at, fix in fixing.of(name):
            if not (fix.swap and task.classes):
                raise fixing.misfit(
                    at,
                    "in an npz file or an image folder, the only fix of a label is a swap of two"
                    " classes. Correct the shard itself",
                )
    if not fixing.of(fixing.label):
        return part.y
    return _fixed_codes(fixing.label, part.y, Vocabulary.of(task.classes), fixing)


def _fixed_codes(name: str, codes: Integers, vocabulary: Vocabulary, fixing: Fixing) -> Integers:
    """The code -1 is a missing value."""
    found: Integers = fixing.positions(name, codes, [*vocabulary.names, ""], vocabulary)[codes]
    return found
