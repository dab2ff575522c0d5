"""Federation-wide scaling of a table's numbers. Scaling each site alone would hide its skew."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from fedskew_common.base.schema import Schema
from fedskew_common.stats.arrays import Floats

_BLOCK_ROWS = 16_384  # Bounds the float64 copy.
_Count = Annotated[int, Field(ge=0, le=10**9)]
_Sum = Annotated[float, Field(ge=-1e90, le=1e90)]


class ColumnSums(Schema):
    """For each numeric column, over the training rows where it is not missing."""

    count: list[_Count]
    total: list[_Sum]
    squares: list[_Sum]

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if not len(self.count) == len(self.total) == len(self.squares):
            raise ValueError("count, total and squares must be equally long")
        return self

    @classmethod
    def of(cls, numbers: NDArray[Any]) -> "ColumnSums":
        count, total, squares = np.zeros((3, numbers.shape[1]))
        for start in range(0, len(numbers), _BLOCK_ROWS):
            block = numbers[start : start + _BLOCK_ROWS].astype(np.float64)
            count += np.isfinite(block).sum(axis=0)
            total += np.nansum(block, axis=0)
            squares += np.nansum(block**2, axis=0)
        return cls(count=count.astype(int).tolist(), total=total.tolist(), squares=squares.tolist())

    def without(self, withheld: Iterable[Any]) -> "ColumnSums":
        """As if the columns where `withheld` is true had no values."""
        gone = list(withheld)
        return ColumnSums(
            **{
                name: [0 if hide else value for value, hide in zip(values, gone, strict=True)]
                for name, values in self
            }
        )

    def arrays(self) -> dict[str, Floats]:
        return {name: np.array(values, np.float64) for name, values in self}


class Scaling(Schema):
    """A number becomes (value - mean) / std, and a missing one becomes 0, the mean."""

    mean: list[float]
    std: list[float]

    @classmethod
    def pooled(cls, sites: Sequence[ColumnSums]) -> "Scaling":
        names = ColumnSums.model_fields
        return cls.of(*(np.sum([getattr(site, n) for site in sites], axis=0) for n in names))

    @classmethod
    def of(cls, count: Floats, total: Floats, squares: Floats) -> "Scaling":
        mean = total / np.maximum(count, 1)
        variance = squares / np.maximum(count, 1) - mean**2
        # Below this, the variance is a constant column's rounding error.
        varies = variance > np.maximum(1e-14 * mean**2, 1e-60)
        return cls(mean=mean.tolist(), std=np.sqrt(np.where(varies, variance, 1)).tolist())
