"""How much of a Dataskew is luck, by simulating the clients' test rows."""

import numpy as np

from fedskew_common.base.seeds import generator
from fedskew_common.stats.arrays import Floats
from fedskew_common.stats.skew.comparison import Comparison
from fedskew_common.stats.skew.metrics import relative_range
from fedskew_common.stats.skew.signals import Signal

DRAWS = 500


def noise_floor(comparison: Comparison, seed: int) -> float:
    """The Dataskew that identical clients of these sizes stay below 95% of the time."""
    truth = np.where(np.isnan(comparison.scores), np.nan, comparison.centre(comparison.everyone))
    draws = _simulate(comparison, truth, generator(seed, "noise floor"))
    return float(np.quantile(np.median(draws, axis=1), 0.95))


def interval(
    comparison: Comparison, signal: Signal, value: float, seed: int
) -> tuple[float, float]:
    """Where 95% of repeats would fall, with other test rows and another sample of origins."""
    # Reported scores already hold one dose of chance. Shrink it out before adding another.
    real = signal.real_spread[:-1, None] ** 2 * signal.weight[:-1]
    luck = comparison.sign * signal.gap[:-1] * (1 - np.sqrt(real / (1 + real)))
    rng = generator(seed, "interval")
    draws = _simulate(comparison, comparison.scores - luck, rng)
    origins = rng.integers(len(luck), size=draws.shape)
    medians = np.median(np.take_along_axis(draws, origins, axis=1), axis=1)
    low, high = np.quantile(medians, [0.025, 0.975])
    return min(float(low), value), max(float(high), value)


def _simulate(comparison: Comparison, truth: Floats, rng: np.random.Generator) -> Floats:
    """Dataskew, draws x origins, of clients with these true scores."""
    drawn = zip(comparison.simulate(truth, rng, DRAWS), truth, strict=True)
    return np.stack([relative_range(scores[:, ~np.isnan(row)]) for scores, row in drawn], axis=1)
