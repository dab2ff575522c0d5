"""Half the squared error of the scaled label, for numbers."""

import torch

from fedskew_client.learners.torch.objectives.base import Objective
from fedskew_common.task.targets.base import Labels


class SquaredError(Objective):
    def labels(self, y: Labels) -> torch.Tensor:
        scaled = (y - self.scaling.mean[0]) / self.scaling.std[0] if self.scaling else y
        return torch.tensor(scaled, dtype=torch.float32)

    def loss(self, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return (outputs[:, 0] - labels).square().mean() / 2
