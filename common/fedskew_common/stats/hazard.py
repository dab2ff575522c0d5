"""A baseline hazard on a coarse grid, which turns a log hazard into a risk by a stated time.

The hazard is taken as constant within each step of a fixed grid, where it is the events over the
time at risk, each row's time weighted by its relative hazard (Holford, 1976). Both add up over
sites. A site joins steps until each of its periods has `min_cell` events.
"""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from fedskew_common.base.schema import Schema
from fedskew_common.stats.arrays import Floats, Mask, ratio

GRID = np.append(0, 2 ** (np.arange(-20, 201) / 2))
"""Each step is 41% longer than the last, so the grid suits any unit of time."""

_MOST_LOG_HAZARD = 50

_Size = Annotated[float, Field(ge=0, le=1e90)]
Period = tuple[Annotated[float, Field(gt=0, le=GRID[-1])], Annotated[int, Field(ge=0)], _Size]
"""Its end, its events, and its weighted time at risk. It begins where the one before it ends."""


class Hazard(Schema):
    """Cumulative, of a row whose log hazard is 0. It is linear between the times."""

    times: list[_Size] = Field(min_length=2, max_length=len(GRID))
    cumulative: list[_Size]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.times) != len(self.cumulative) or (np.diff(self.times) <= 0).any():
            raise ValueError("a hazard has one value for each time, and its times rise")
        return self

    @classmethod
    def of(cls, events: Floats, exposure: Floats, horizon: float) -> "Hazard":
        """From the sums over sites for each step of the grid."""
        times = np.append(GRID[: np.searchsorted(GRID, horizon)], horizon)
        rises = ratio(events, exposure)[: len(times) - 1] * np.diff(times)
        return cls(times=times.tolist(), cumulative=[0, *rises.cumsum().tolist()])

    def by(self, time: float) -> float:
        return float(np.interp(time, self.times, self.cumulative))

    def risk(self, log_hazard: Floats, time: float) -> Floats:
        return -np.expm1(-self.by(time) * relative(log_hazard))


def relative(log_hazard: Floats) -> Floats:
    return np.exp(np.clip(log_hazard, -_MOST_LOG_HAZARD, _MOST_LOG_HAZARD))


def periods_of(event: Mask, time: Floats, log_hazard: Floats, min_cell: int) -> list[Period]:
    """None at all where the rows or the events are too few.

    The last ends at the mean of the longest follow-ups, as the very longest is one person's.
    """
    longest, total = np.sort(time)[-2 * min_cell :], int(event.sum())
    horizon = float(f"{longest.mean():.4g}")
    if len(longest) < 2 * min_cell or 0 < total < min_cell or not horizon:
        return []
    event_times, ends, counts = np.sort(time[event]), [], [0]
    for end in GRID[1 : np.searchsorted(GRID, horizon)]:
        so_far = int(np.searchsorted(event_times, end, "right"))
        if min(so_far - counts[-1], total - so_far) >= min_cell:
            ends.append(float(end))
            counts.append(so_far)
    weights = relative(log_hazard)
    exposure = [weights @ np.minimum(time, end) for end in (0, *ends, np.inf)]
    events, exposures = np.diff([*counts, total]).tolist(), np.diff(exposure).clip(0).tolist()
    return list(zip([*ends, horizon], events, exposures, strict=True))


def on_grid(periods: list[Period]) -> tuple[Floats, Floats]:
    """The events and the time at risk in each step, with a period's spread evenly over its own."""
    ends, events, exposure = np.array([(0, 0, 0), *periods], np.float64).T
    first, second = (np.diff(np.interp(GRID, ends, of.cumsum())) for of in (events, exposure))
    return first, second
