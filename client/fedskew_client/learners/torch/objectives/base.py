"""What the torch half of a target is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch

from fedskew_client.learners.torch.batches import Examples
from fedskew_common.queries.training import LocalTraining
from fedskew_common.stats.scaling import Scaling
from fedskew_common.task.targets.base import Labels

Criterion = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Objective(ABC):
    scaling: Scaling | None = None
    """The federation's mean and deviation of each column of the target's sums."""

    @abstractmethod
    def labels(self, y: Labels) -> torch.Tensor: ...

    @abstractmethod
    def loss(self, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Of a batch, and never below 0."""

    def criterion(self, examples: Examples, local: LocalTraining) -> Criterion:
        """What training minimises."""
        return self.loss
