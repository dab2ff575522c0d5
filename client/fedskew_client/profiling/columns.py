"""One column as it may be described: its rows in cells, of which none is small."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedskew_common.queries.profiles import CODES, MOST_RUNS, Distribution
from fedskew_common.stats.arrays import Floats, Integers, Mask
from fedskew_common.stats.errors import error_of_mean, widening
from fedskew_common.stats.small_cells import merged

_MOST_NAMED = 40
_FEW_VALUES = 12
# A mean and a deviation would give away the counts of up to this many different values.
_SOLVABLE = 3


@dataclass(frozen=True)
class Described:
    """All that a site says about a column comes from this, in which small cells no longer exist."""

    distribution: Distribution
    named: list[float]
    cells: NDArray[np.int16]
    """Of each row: 0 for any other value, 1 + its place in `named`, or the last for none."""
    values: NDArray[np.float32]
    """Of each row, with the site's mean where it has none."""


def described_category(
    codes: Integers, width: int, groups: Integers | None, min_cell: int
) -> Described | None:
    """`codes` are -1 where a value is missing. None if the column is withheld whole."""
    cells = np.where(codes < 0, width, codes) + 1
    if not (tallied := _tallied(cells, width + 2, groups, min_cell)):
        return None
    cells, counts = tallied
    distribution = Distribution(counts=counts, inflation=_inflation(cells, None, groups))
    values = (cells - 1).astype(np.float32)
    return Described(distribution, list(map(float, range(width))), cells.astype(np.int16), values)


def described_number(
    values: Floats, groups: Integers | None, min_cell: int, *, name_values: bool = True
) -> Described | None:
    present = ~np.isnan(values)
    distinct, place, rows = np.unique(values[present], return_inverse=True, return_counts=True)
    patients = rows if groups is None else _patients(place, len(distinct), groups[present])
    named = _named(distinct, rows, (patients >= min_cell) & name_values, min_cell)
    written = [_as_written(value) for value in distinct[named]]
    cells = np.full(len(values), len(written) + 1)
    cells[present] = (np.cumsum(named) * named)[place]
    owners = groups[cells == 0] if groups is not None else np.flatnonzero(cells == 0)
    if not (tallied := _tallied(cells, len(written) + 2, groups, min_cell)):
        return None
    counted_in, counts = tallied
    others = np.repeat(distinct[~named], rows[~named]) if counts[0] else np.empty(0)
    blurred = None in counts
    figures: dict[str, Any] = {}
    if counts[0]:
        # From what is sent alone, or the number of runs would show the rows that were merged.
        sure = min(
            counts[0] - (min_cell - 1) * blurred,
            len(np.unique(owners)) if groups is not None else counts[0],
        )
        figures["runs"] = _runs(others, min(max(sure // min_cell, 1), MOST_RUNS), distinct)
        if (~named).sum() > _SOLVABLE:
            figures |= _moments(values[present], blurred)
    if patients.sum() >= 4 * min_cell:
        # How far a quartile lies between two values would show how many there are.
        method: Literal["nearest", "linear"] = "nearest" if blurred else "linear"
        quartiles = np.quantile(np.repeat(distinct, rows), [0.25, 0.5, 0.75], method=method)
        figures["quartiles"] = list(map(_as_written, quartiles))
    known = np.array([np.nan, *written, np.nan])[counted_in]
    known = np.where((cells == 0) & (counted_in == 0), values, known)
    known[np.isnan(known)] = 0 if np.isnan(known).all() else np.nanmean(known)
    inflation = _inflation(counted_in, known, groups)
    distribution = Distribution(values=written, counts=counts, inflation=inflation, **figures)
    return Described(distribution, written, counted_in.astype(np.int16), known.astype(np.float32))


def _named(distinct: Floats, rows: Integers, shared: Mask, min_cell: int) -> Mask:
    """The values that get a cell of their own."""
    if len(distinct) <= _FEW_VALUES:
        return shared
    # The rarest stay among the others, so that the column's mean can be sent.
    rarest_first = np.argsort(rows, kind="stable")
    enough = int(np.searchsorted(np.cumsum(rows[rarest_first]), 2 * min_cell)) + 1
    common = np.zeros(len(distinct), bool)
    common[rarest_first[max(enough, _SOLVABLE + 1) :][-_MOST_NAMED:]] = True
    is_code = np.isin(distinct.astype(np.float32), np.array(CODES, np.float32))
    return shared & (common | is_code)


def _tallied(
    cells: Integers, width: int, groups: Integers | None, min_cell: int
) -> tuple[Integers, list[int | None]] | None:
    """The cell in which each row is counted, and the counts."""
    rows = np.bincount(cells, minlength=width)
    patients = rows if groups is None else _patients(cells, width, groups)
    into = merged(rows, (rows > 0) & (patients < min_cell), min_cell)
    if into is None:
        return None
    counts = np.bincount(into, rows, width).astype(int).tolist()
    return into[cells], [count if into[at] == at else None for at, count in enumerate(counts)]


def _patients(cells: Integers, width: int, groups: Integers) -> Integers:
    return np.bincount(np.unique(groups * width + cells) % max(width, 1), minlength=width)


def _runs(ordered: Floats, count: int, distinct: Floats) -> list[float]:
    """No finer than the values are written, as the mean of 61, 61 and 62 shows their counts."""
    step = round_step(float(np.diff(distinct).min())) if len(distinct) > 1 else 0
    starts = np.arange(count + 1) * len(ordered) // count
    means = np.add.reduceat(ordered, starts[:-1]) / np.diff(starts)
    return [_rounded(mean, step) for mean in means]


def _moments(values: Floats, blurred: bool) -> dict[str, float]:
    mean, sd = float(values.mean()), float(values.std(ddof=1))
    if not blurred:
        return {"mean": mean, "sd": sd}
    # An exact mean of whole numbers shows how many there are.
    step = round_step(2 * sd / len(values))
    return {"mean": _rounded(mean, step), "sd": _rounded(sd, step)}


def _inflation(cells: Integers, values: Floats | None, groups: Integers | None) -> float:
    """The worst of the value, the commonest cell, and being missing."""
    if groups is None:
        return 1
    series = [cells == np.bincount(cells).argmax(), cells == cells.max()]
    ratios = [
        (error_of_mean(x, groups) / error_of_mean(x, None)) ** 2
        for x in (np.asarray(x, float) for x in (*series, values) if x is not None)
        if np.ptp(x)
    ]
    return round(max([1.0, *ratios]) * widening(len(cells), groups) ** 2, 1)


def round_step(least: float) -> float:
    """The next of 1, 2, 5, 10, 20 and so on, in either direction."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(digit * power for digit in (1, 2, 5, 10) if digit * power >= 0.99 * least)


def _rounded(value: float, step: float) -> float:
    return _as_written(round(value / step) * step if step else value)


def _as_written(value: float) -> float:
    """0.1, where single precision holds 0.10000000149."""
    single = np.float32(value)
    return float(str(single)) if single == value else float(f"{value:.12g}")
