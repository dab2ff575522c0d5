"""What Gaussian noise buys, by Opacus's Renyi accountant (Mironov, Talwar and Zhang, 2019)."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from importlib.util import find_spec

import numpy as np
from pydantic import Field

from fedskew_client.refusal import Refusal
from fedskew_common.base.schema import Schema
from fedskew_common.models.privacy import Privacy
from fedskew_common.stats.arrays import Floats

# Opacus's own orders, and the higher ones that a small epsilon needs.
ORDERS = [*(1 + n / 10 for n in range(1, 100)), *range(12, 64), 80, 96, 128, 192, 256, 384, 512]
_NOISES = 0.1, 1e6


class Cost(Schema):
    """Steps that each add noise to a sum over a Poisson sample."""

    noise: float = Field(gt=0)
    """Its deviation, over the most that one person can move the sum."""
    rate: float = Field(1, gt=0, le=1)
    steps: int = Field(1, ge=1)
    trains: bool = False
    """Whether they are steps of training. Others are sums for the scaling or the baseline."""


def require_opacus() -> None:
    if not find_spec("opacus"):
        raise Refusal(
            'private training needs the extra private there; add it with: pip install "fedskew'
            '[private]"'
        )


def epsilon_of(costs: Iterable[Cost], delta: float) -> float:
    from opacus.accountants.analysis.rdp import get_privacy_spent

    steps = Counter[tuple[float, float]]()
    for cost in costs:
        steps[cost.noise, cost.rate] += cost.steps
    if not steps:
        return 0
    total = sum(count * _curve(*kind) for kind, count in steps.items())
    with warnings.catch_warnings(action="ignore"):  # That other orders might give a lower bound.
        return max(float(get_privacy_spent(orders=ORDERS, rdp=total, delta=delta)[0]), 0)


@lru_cache(1024)
def whole_job(privacy: Privacy, rate: float = 1, steps: int = 1) -> tuple[Cost, ...]:
    """The job's noisy sums, and last its steps, with the least noise that keeps to its epsilon."""
    sums = [Cost(noise=privacy.noise(privacy.reserved))] if privacy.reserved else []
    low, high = _NOISES
    while high / low > 1.001:
        # Rounded, so that every machine comes to the same noise, and a repeat is seen as one.
        noise = float(f"{math.sqrt(low * high):.6g}")
        cost = Cost(noise=noise, rate=rate, steps=steps)
        enough = epsilon_of([*sums, cost], privacy.delta) <= privacy.epsilon
        low, high = (low, noise) if enough else (noise, high)
    return *sums, Cost(noise=high, rate=rate, steps=steps)


@lru_cache(4096)
def _curve(noise: float, rate: float) -> Floats:
    from opacus.accountants.analysis.rdp import compute_rdp

    return np.array(compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=ORDERS))
