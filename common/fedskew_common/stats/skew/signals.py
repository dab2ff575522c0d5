"""The test of one hypothesis: every client draws its rows from the same distribution.

Each thing that clients report is read as a binomial proportion, of as few rows as the worst case
allows. A `Signal` holds how far each client lies from the pooled value, in standard deviations.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # It loads a submodule on first use, which spares a client their memory.

from fedskew_common.stats.skew.evidence import Mask, Matrix
from fedskew_common.stats.skew.metrics import Floats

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
        share = _ratio(weight, weight.sum(axis=1, keepdims=True))
        return _ratio(self.z, np.sqrt(1 - share))

    @property
    def spread(self) -> Floats:
        """The standard deviation between pooled clients, in which small ones count for less."""
        weight = self.weight * self.pool
        return np.sqrt(_ratio((weight * self.gap**2).sum(axis=1), self._effective_weight))

    @property
    def real_spread(self) -> Floats:
        """The part of `spread` that is beyond chance (DerSimonian and Laird)."""
        variance: Floats = self.spread**2 - _ratio(self.freedom, self._effective_weight)
        return np.asarray(np.sqrt(variance.clip(0)))

    @property
    def _effective_weight(self) -> Floats:
        weight = self.weight * self.pool
        total = weight.sum(axis=1)
        return np.asarray(total - _ratio(np.square(weight).sum(axis=1), total))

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
    accuracy: Signal
    """A series for each origin, and last their mean. Likewise `balanced`."""
    balanced: Signal
    labels: Signal
    home: Mask

    @classmethod
    def of(cls, matrix: Matrix, pool: Mask) -> "Signals":
        return cls(
            accuracy=score_signal(matrix.accuracy, matrix.test_units, matrix.noise_scale, pool),
            balanced=score_signal(
                matrix.balanced, balanced_units(matrix), matrix.noise_scale, pool
            ),
            labels=_label_signal(matrix, pool),
            home=matrix.home,
        )

    @property
    def home_p_value(self) -> float:
        """Whether models do better at home. Each origin has its own test rows, so these add up."""
        cells = self.home & self.accuracy.pool & (self.accuracy.weight[:-1] > 0)
        z = self.accuracy.z[:-1][cells]
        return float(scipy.special.ndtr(-z.sum() / np.sqrt(len(z)))) if len(z) else 1.0

    @property
    def p_value(self) -> float:
        return combine(
            self.accuracy.p_value, self.balanced.p_value, self.labels.p_value, self.home_p_value
        )


def combine(*p_values: float) -> float:
    """The harmonic mean (Wilson, PNAS 2019). Small values hold though tests share their rows."""
    return float(1 / np.mean(1 / np.clip(p_values, 1e-300, 1)))


def score_signal(
    scores: Floats, units: Floats, noise_scale: Floats, pool: Mask, slack: Floats | float = 0.0
) -> Signal:
    """Compare each origin's scores, and their mean. Gaps within `slack` count for nothing."""
    present = ~np.isnan(scores) & (units > 0)
    centre = pooled(scores, units, noise_scale, pool)
    # A missing score counts as the pooled one, which can only draw the client's mean inwards.
    mean = np.where(present, scores, centre).mean(axis=0)
    values = np.vstack([np.where(present, scores, np.nan), np.where(present.any(0), mean, np.nan)])
    noise = np.vstack([noise_scale, np.linalg.norm(noise_scale, axis=0) / len(scores)])
    # Noisy scores are clipped to 0..1. That biases them, and a mean does not average bias away.
    room = slack + np.vstack([np.zeros_like(scores), noise_scale.mean(axis=0) / 2])
    centre = pooled(values, units, noise, pool)
    return _compare(values, centre, centre - room, centre + room, units, noise, pool)


def pooled(scores: Floats, units: Floats, noise_scale: Floats, pool: Mask) -> Floats:
    """A column with each series' mean, in which small and noisy clients count for less."""
    weight = _ratio(units, 0.25 + 2 * noise_scale**2 * units) * (pool & ~np.isnan(scores))
    total = (weight * np.nan_to_num(scores)).sum(axis=1, keepdims=True)
    return _ratio(total, weight.sum(axis=1, keepdims=True))


def true_concentration(matrix: Matrix) -> Floats:
    """Concentration without its sampling bias: a few rows look uneven by chance. May be below 0."""
    units = matrix.all_units.clip(2)
    return np.asarray((units * matrix.concentration - 1) / (units - 1))


def pooled_concentration(matrix: Matrix, pool: Mask) -> float:
    known = pool & ~np.isnan(matrix.concentration)
    if not known.any():
        return np.nan
    return max(0.0, np.average(true_concentration(matrix)[known], weights=matrix.all_units[known]))


def site_concentration(matrix: Matrix) -> Floats:
    """Each client's true concentration, or the pooled one where it was withheld."""
    own = true_concentration(matrix).clip(0)
    return np.where(np.isnan(own), pooled_concentration(matrix, matrix.everyone), own)


def balanced_units(matrix: Matrix) -> Floats:
    """The rows that balanced accuracy is worth: as if every class were as rare as the rarest.

    Concentration bounds the rarest class's share from below. Where that class may be absent from
    the test part, clients average over different classes and cannot be compared: 0.
    """
    classes = matrix.classes
    share = (1 - (classes - 1) * np.sqrt(site_concentration(matrix))) / classes
    expected = np.nan_to_num(share).clip(0) * matrix.test_units
    rarest = expected - np.sqrt(expected)
    return np.where(rarest >= 1, classes * rarest, 0)


def commonest_share(concentration: Floats | float, classes: int) -> Floats:
    """The largest share that one class can have; with two classes, the share that it has."""
    return np.asarray((1 + (classes - 1) * np.sqrt(concentration)) / classes)


def _label_signal(matrix: Matrix, pool: Mask) -> Signal:
    """Of all labels with one concentration, those with one dominant class vary most by chance."""
    common = np.nan_to_num(pooled_concentration(matrix, pool))
    values = commonest_share(matrix.concentration, matrix.classes)[None]
    # Stratified splits show the common value, and random ones a little more.
    low = commonest_share(common, matrix.classes)
    high = commonest_share(common + (1 - common) / matrix.all_units, matrix.classes)
    centre = values.clip(low, high)
    return _compare(values, centre, low, high, matrix.all_units, np.zeros_like(values), pool)


def _compare(
    values: Floats,
    centre: Floats,
    low: Floats,
    high: Floats,
    units: Floats,
    noise_scale: Floats,
    pool: Mask,
) -> Signal:
    present = ~np.isnan(values) & (units > 0)
    units = units.clip(1)
    centre = np.nan_to_num(centre)
    values = np.where(present, values, centre)
    # Half a row's grace, and the likelihood ratio, keep tails true for a handful of rows.
    expected = values.clip(np.nan_to_num(low), np.nan_to_num(high))
    observed = expected.clip(values - 0.5 / units, values + 0.5 / units).clip(0, 1)
    floor = 0.5 / max(1.0, float(units[pool].sum()))
    safe = expected.clip(floor, 1 - floor)
    divergence = scipy.special.rel_entr(observed, safe) + scipy.special.rel_entr(
        1 - observed, 1 - safe
    )
    distance = np.abs(observed - expected)
    z = np.sqrt(2 * units * divergence.clip(0)) * (distance > 0)
    noisy = (noise_scale > 0) & (z > 0)
    z[noisy] = _allow_for_noise(distance[noisy], z[noisy], noise_scale[noisy])
    chance = centre.clip(floor, 1 - floor)
    variance = chance * (1 - chance) / units + 2 * noise_scale**2
    gap = values - centre
    return Signal(gap, np.sign(gap) * z * present, present / variance, pool)


def _allow_for_noise(distance: Floats, z: Floats, scale: Floats) -> Floats:
    """The normal deviate with the tail of sampling error plus Laplace noise, at this distance."""
    ratio = np.minimum(distance / z / scale, 1e3)
    lighter = np.exp(ratio**2 / 2 + ratio * z + scipy.special.log_ndtr(-z - ratio))
    heavier = np.exp(ratio**2 / 2 - ratio * z + scipy.special.log_ndtr(z - ratio))
    tail = scipy.special.ndtr(-z) + (heavier - lighter) / 2
    return np.asarray(-scipy.special.ndtri(tail.clip(1e-300, 0.5)))


def _ratio(above: Floats, below: Floats) -> Floats:
    """Division that gives 0 where there is nothing to divide by."""
    return np.where(below > 0, above / np.where(below > 0, below, 1), 0)
