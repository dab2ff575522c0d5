"""What private training promises, and what a site has spent on it."""

import math
from typing import Literal

from pydantic import ConfigDict, Field

from fedskew_common.base.schema import Schema, Word

PRIVATE_HOOKS = ("fedprox",)
"""The client halves that see only noisy gradients, and keep nothing between rounds."""
EPSILONS = 0.1, 100
DELTAS = 1e-10, 1e-2
DELTA = 1e-5


class Privacy(Schema):
    """A job's differential privacy. Each site works out its own noise from this."""

    job: Word
    """A site adds up what it sends under this name, and stops at `epsilon`."""
    epsilon: float = Field(ge=EPSILONS[0], le=EPSILONS[1])
    delta: float = Field(DELTA, ge=DELTAS[0], le=DELTAS[1])
    clip: float = Field(1, ge=1e-6, le=1e6)
    """The greatest length of one row's gradient, or of one patient's."""
    rounds: int = Field(1, ge=1, le=10_000)
    reserved: float = Field(0, ge=0, le=0.5)
    """The share of the budget that went on noisy sums, before the training."""

    def noise(self, share: float) -> float:
        """The deviation for a sum that one person moves by 1, at this share of the budget.

        By Bun and Steinke (2016), under which shares add up. It only divides the budget: what is
        spent is for the accountant to say.
        """
        odds = -math.log(self.delta)
        return 1 / (math.sqrt(2 * share) * (math.sqrt(odds + self.epsilon) - math.sqrt(odds)))


class Spent(Schema):
    """What one job cost one site. Of a site that could not be asked, only the bound is known."""

    model_config = ConfigDict(extra="ignore")

    epsilon: float = Field(ge=0, le=1e9)
    delta: float = Field(gt=0, lt=1)
    unit: Literal["row", "patient"] | None = None
    """Whose values the guarantee covers."""
    steps: int | None = Field(None, ge=0, le=10**12)
    rate: float | None = Field(None, gt=0, le=1)
    """The chance of a row or patient to be in a step."""
    noise: float | None = Field(None, gt=0, le=1e12)
    """The deviation of each step's noise, as a multiple of the clip."""
    own_split: bool | None = None
    """Whether the shard said which rows are for testing. If not, their labels had a say."""
