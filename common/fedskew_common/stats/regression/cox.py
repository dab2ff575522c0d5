"""Cox's partial likelihood, with Efron's (1977) handling of tied times.

Each site is a stratum. Rows are compared within it only, so the likelihood adds up over sites and
no time leaves one.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedskew_common.stats.arrays import Floats, Integers
from fedskew_common.stats.regression.family import Derivatives, Family


class Cox(Family):
    name = "cox"
    title = "Cox regression"
    ratio = "hazard ratio"
    has_intercept = False

    def derivatives(self, x: Floats, y: NDArray[Any], beta: Floats) -> Derivatives:
        sets = _RiskSets(x, y, beta[0])
        return Derivatives(
            np.log(sets.at_risk).sum() - sets.log_risk[sets.event].sum(),
            (sets.expected - sets.event) @ x,
            (x.T * sets.expected) @ x - sets.means.T @ sets.means,
        )

    def row_gradients(self, x: Floats, y: NDArray[Any], beta: Floats) -> Floats:
        """Minus the score residuals (Therneau and Grambsch, 2000)."""
        sets = _RiskSets(x, y, beta[0])
        gradients = x * sets.expected[:, None] - sets.borne(sets.means)
        at_own_time = sets.by_time(sets.means / sets.tied[:, None], sets.slots)
        gradients[sets.event] -= x[sets.event] - at_own_time[sets.time[sets.event]]
        return gradients

    def totals(self, y: NDArray[Any], classes: int) -> Floats:
        return np.array([y[:, 0].sum()], np.float64)

    def cells(self, y: NDArray[Any]) -> Integers:
        return np.bincount(y[:, 0].astype(np.int64))

    def start(self, totals: Floats, rows: float) -> Floats:
        return np.zeros(1)

    def events(self, totals: Floats) -> float | None:
        return float(totals[0])


class _RiskSets:
    """One for each event. Of d tied events, the kth sees k/d of their risk gone."""

    def __init__(self, x: Floats, y: NDArray[Any], beta: Floats) -> None:
        self.event = y[:, 0] == 1
        times, self.time = np.unique(y[:, 1], return_inverse=True)
        self._times = len(times)
        linear = x @ beta
        self.log_risk = linear - linear.max()
        self._risk = np.exp(self.log_risk)[:, None]
        self.slots = np.sort(self.time[self.event])
        self.tied = np.bincount(self.slots)[self.slots]
        rank = np.arange(len(self.slots)) - np.searchsorted(self.slots, self.slots)
        self._gone = (rank / self.tied)[:, None]

        weighted = self._risk * np.column_stack([np.ones(len(x)), x])
        followed = self.by_time(weighted, self.time)[::-1].cumsum(axis=0)[::-1]
        ending = self.by_time(weighted[self.event], self.time[self.event])
        sums = followed[self.slots] - self._gone * ending[self.slots]
        self.at_risk, self.means = sums[:, 0], sums[:, 1:] / sums[:, :1]
        self.expected = self.borne(np.ones((len(self.slots), 1)))[:, 0]

    def by_time(self, values: Floats, times: Integers) -> Floats:
        sums = np.zeros((self._times, values.shape[1]))
        np.add.at(sums, times, values)
        return sums

    def borne(self, values: Floats) -> Floats:
        """For each row, the sum over the sets of their value times its share of their risk."""
        shares = values / self.at_risk[:, None]
        whole = self.by_time(shares, self.slots).cumsum(axis=0)[self.time]
        spared = self.by_time(shares * self._gone, self.slots)[self.time] * self.event[:, None]
        return np.asarray(self._risk * (whole - spared))
