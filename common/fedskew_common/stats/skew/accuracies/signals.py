"""Each thing that clients report, read as a proportion of as few rows as the worst case allows."""

import numpy as np
import scipy  # It loads a submodule on first use, which spares a client their memory.

from fedskew_common.stats.arrays import Floats, Mask, ratio
from fedskew_common.stats.skew.accuracies.evidence import Matrix
from fedskew_common.stats.skew.signals import Signal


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
    weight = ratio(units, 0.25 + 2 * noise_scale**2 * units) * (pool & ~np.isnan(scores))
    total = (weight * np.nan_to_num(scores)).sum(axis=1, keepdims=True)
    return ratio(total, weight.sum(axis=1, keepdims=True))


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


def balanced_units(matrix: Matrix, units: Floats) -> Floats:
    """The rows that balanced accuracy is worth: as if every class were as rare as the rarest.

    Concentration bounds the rarest class's share from below. Where that class may be absent from
    the test part, clients average over different classes and cannot be compared: 0.
    """
    classes = matrix.classes
    share = (1 - (classes - 1) * np.sqrt(site_concentration(matrix))) / classes
    expected = np.nan_to_num(share).clip(0) * units
    rarest = expected - np.sqrt(expected)
    return np.where(rarest >= 1, classes * rarest, 0)


def commonest_share(concentration: Floats | float, classes: int) -> Floats:
    """The largest share that one class can have; with two classes, the share that it has."""
    return np.asarray((1 + (classes - 1) * np.sqrt(concentration)) / classes)


def label_signal(matrix: Matrix, pool: Mask) -> Signal:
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
    spread = np.minimum(distance / z / scale, 1e3)
    lighter = np.exp(spread**2 / 2 + spread * z + scipy.special.log_ndtr(-z - spread))
    heavier = np.exp(spread**2 / 2 - spread * z + scipy.special.log_ndtr(z - spread))
    tail = scipy.special.ndtr(-z) + (heavier - lighter) / 2
    return np.asarray(-scipy.special.ndtri(tail.clip(1e-300, 0.5)))
