"""Which clients train in a round, for any strategy."""

import math
from collections.abc import Callable, Mapping

from fedskew_common.base.seeds import derive_seed


def shuffled(clients: list[str], present: set[str], seed: int, number: int) -> list[str]:
    """In a seeded order, with those that are gone last, so that the next in line stands in."""
    return sorted(clients, key=lambda c: (c not in present, derive_seed(seed, "sample", number, c)))


def by_highest_loss(
    ordered: list[str], count: int, losses: Callable[[list[str]], dict[str, float]]
) -> list[str]:
    """Power-of-choice (Cho, Wang and Joshi, 2020), among twice as many as are needed.

    It learns faster at first, and favours clients whose labels are wrong.
    """
    polled = ordered[: 2 * count]
    loss = losses(polled)
    return sorted(polled, key=lambda client: -loss.get(client, -math.inf))[:count]


def by_speed(
    ordered: list[str], count: int, present: set[str], seconds: Mapping[str, float]
) -> list[str]:
    """The fastest so far, after FedCS (Nishio and Yonetani, ICC 2019). Each is timed once first.

    Slow clients' data then stay out of the model, and timings make the run unrepeatable.
    """
    return sorted(ordered, key=lambda c: (c not in present, seconds.get(c, -math.inf)))[:count]
