"""The test of one hypothesis: every client draws its rows from the same distribution.

A `Signal` holds how far each client lies from the pooled value, in standard deviations.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # It loads a submodule on first use, which spares a client their memory.

from fedskew_common.stats.arrays import Floats, Mask, ratio

LEVEL = 0.01
"""The chance of a false alarm that the verdict allows, over all of its tests together."""


@dataclass(frozen=True)
class Signal:
    """Arrays of series x clients. Where a client reported nothing, its weight and z are 0."""

    gap: Floats
    """The reported value less the pooled one."""
    z: Floats
    weight: Floats
    """One over the variance by chance."""
    pool: Mask
    """The clients that were pooled, and that `p_value` compares."""

    @property
    def z_against_others(self) -> Floats:
        """A large client pulls the pooled value towards itself; this undoes that."""
        weight = self.weight * self.pool
        share = ratio(weight, weight.sum(axis=1, keepdims=True))
        return ratio(self.z, np.sqrt(1 - share))

    @property
    def spread(self) -> Floats:
        """The standard deviation between pooled clients, in which small ones count for less."""
        weight = self.weight * self.pool
        return np.sqrt(ratio((weight * self.gap**2).sum(axis=1), self._effective_weight))

    @property
    def real_spread(self) -> Floats:
        """The part of `spread` that is beyond chance (DerSimonian and Laird)."""
        variance: Floats = self.spread**2 - ratio(self.freedom, self._effective_weight)
        return np.asarray(np.sqrt(variance.clip(0)))

    @property
    def _effective_weight(self) -> Floats:
        weight = self.weight * self.pool
        total = weight.sum(axis=1)
        return np.asarray(total - ratio(np.square(weight).sum(axis=1), total))

    @property
    def freedom(self) -> Floats:
        return np.asarray(((self.weight > 0) & self.pool).sum(axis=1) - 1, float).clip(0)

    @property
    def p_value(self) -> float:
        """Looks in each series for many small gaps, and for one large one."""
        tested = self.freedom > 0
        if not tested.any():
            return 1.0
        freedom = self.freedom[tested]
        many = scipy.special.chdtrc(freedom, np.square(self.z * self.pool).sum(axis=1)[tested])
        farthest = np.abs(self.z_against_others * self.pool).max(axis=1)[tested]
        one = 2 * scipy.special.ndtr(-farthest) * (freedom + 1)
        return combine(*many, *one)


@dataclass(frozen=True)
class Signals:
    scores: list[Signal]
    """The main score first. Each has a series for each origin, and last their mean.

    A gap below 0 is a worse score, whichever way the score runs.
    """
    labels: Signal
    home: Mask
    looks: int = 1
    """How many chances the clients have had to look different."""

    @property
    def main(self) -> Signal:
        return self.scores[0]

    @property
    def home_p_value(self) -> float:
        """Whether models do better at home. Each origin has its own test rows, so these add up."""
        cells = self.home & self.main.pool & (self.main.weight[:-1] > 0)
        z = self.main.z[:-1][cells]
        return float(scipy.special.ndtr(-z.sum() / np.sqrt(len(z)))) if len(z) else 1.0

    @property
    def p_value(self) -> float:
        scores = (signal.p_value for signal in self.scores)
        return min(self.looks * combine(*scores, self.labels.p_value, self.home_p_value), 1)


def combine(*p_values: float) -> float:
    """The harmonic mean (Wilson, PNAS 2019). Small values hold though tests share their rows."""
    return float(1 / np.mean(1 / np.clip(p_values, 1e-300, 1)))


def leads_anywhere(lead: Floats, variance: Floats, home: Mask) -> Mask:
    """For each origin, whether its lead is clearly above 0 at home or over all clients."""
    weight = np.where(np.isnan(lead), 0, 1 / variance)
    clear = np.zeros(len(lead), bool)
    for cells in (weight, weight * home):
        clear |= (cells * np.nan_to_num(lead)).sum(axis=1) > 3 * np.sqrt(cells.sum(axis=1))
    return clear
