"""How much of a Dataskew is luck, by simulating the clients' test rows."""

import numpy as np

from fedskew_common.base.seeds import generator
from fedskew_common.stats.skew.evidence import Matrix
from fedskew_common.stats.skew.metrics import Floats, relative_range
from fedskew_common.stats.skew.signals import Signal, pooled

DRAWS = 500


def noise_floor(matrix: Matrix, seed: int) -> float:
    """The Dataskew that identical clients of these sizes stay below 95% of the time."""
    centre = pooled(matrix.accuracy, matrix.test_units, matrix.noise_scale, matrix.everyone)
    truth = np.where(np.isnan(matrix.accuracy), np.nan, centre)
    draws = _simulate(matrix, truth, generator(seed, "noise floor"))
    return float(np.quantile(np.median(draws, axis=1), 0.95))


def interval(matrix: Matrix, signal: Signal, value: float, seed: int) -> tuple[float, float]:
    """Where 95% of repeats would fall, with other test rows and another sample of origins."""
    # Reported accuracies already hold one dose of chance. Shrink it out before adding another.
    real = signal.real_spread[:-1, None] ** 2 * signal.weight[:-1]
    truth = matrix.accuracy - signal.gap[:-1] * (1 - np.sqrt(real / (1 + real)))
    rng = generator(seed, "interval")
    draws = _simulate(matrix, truth.clip(0, 1), rng)
    origins = rng.integers(len(truth), size=draws.shape)
    medians = np.median(np.take_along_axis(draws, origins, axis=1), axis=1)
    low, high = np.quantile(medians, [0.025, 0.975])
    return min(float(low), value), max(float(high), value)


def _simulate(matrix: Matrix, truth: Floats, rng: np.random.Generator) -> Floats:
    """Dataskew, draws x origins, of clients with these true accuracies.

    All models meet the same test rows, so a client that is lucky with one is lucky with all.
    """
    units = matrix.test_units.round().clip(1).astype(np.int64)
    shape = (DRAWS, len(units))
    luck = rng.random(shape).argsort(axis=0)
    columns = []
    for accuracy, noise_scale in zip(truth, matrix.noise_scale, strict=True):
        correct = np.sort(rng.binomial(units, np.nan_to_num(accuracy), shape), axis=0)
        scores = np.take_along_axis(correct, luck, axis=0) / units
        if noise_scale.any():
            scores = (scores + rng.laplace(0, noise_scale, shape)).clip(0, 1)
        columns.append(relative_range(scores[:, ~np.isnan(accuracy)]))
    return np.stack(columns, axis=1)
