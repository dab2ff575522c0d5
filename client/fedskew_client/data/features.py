"""A table's features, with each category as one number until its rows are asked for."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedskew_client.data.shard import Rows
from fedskew_common.stats.arrays import Integers
from fedskew_common.task.schema import Task

# Categories that would take more than this as one-hot columns are spelled out batch by batch.
DENSE_BYTES = 2**27


@dataclass(frozen=True)
class Features:
    numbers: NDArray[np.float32]
    categories: NDArray[np.int16]
    """Each cell's position among its column's categories, or -1 where it is missing."""
    widths: list[int]
    """How many categories each column has."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, positions: Integers, /) -> NDArray[np.float32]:
        first = self.numbers.shape[1]
        x = np.zeros((len(positions), first + sum(self.widths)), np.float32)
        x[:, :first] = self.numbers[positions]
        chosen = self.categories[positions]
        rows, columns = np.nonzero(chosen >= 0)
        x[rows, np.cumsum([first, *self.widths])[columns] + chosen[rows, columns]] = 1
        return x

    def subset(self, positions: Integers) -> "Features":
        return replace(self, numbers=self.numbers[positions], categories=self.categories[positions])

    def digest(self) -> bytes:
        digest = hashlib.sha256(f"{self.numbers.shape}{self.widths}".encode())
        for values in (self.numbers, self.categories):
            digest.update(values.tobytes())
        return digest.digest()

    def as_rows(self) -> Rows:
        if not self.widths:
            return self.numbers
        small = 4 * len(self) * sum(self.widths) <= DENSE_BYTES
        return self[np.arange(len(self))] if small else self


def numeric_features(x: Rows, count: int) -> NDArray[Any]:
    """The first `count` features of a table's rows, which are its numbers."""
    return x.numbers if isinstance(x, Features) else np.asarray(x)[:, :count]


def category_codes(x: Rows, task: Task) -> NDArray[np.int16]:
    """Rows x category columns: each cell's position among its categories, or -1."""
    if isinstance(x, Features):
        return x.categories
    widths = [len(column.categories) for column in task.columns if column.categories]
    blocks = np.split(np.asarray(x)[:, task.numeric_features :], np.cumsum(widths, dtype=int), 1)
    codes = [np.where(block.any(axis=1), block.argmax(axis=1), -1) for block in blocks[:-1]]
    return np.array(codes, np.int16).reshape(len(widths), len(x)).T
