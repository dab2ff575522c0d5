"""Cross-entropy, for classes."""

import torch
from torch import nn

from fedskew_client.learners.torch.batches import Examples
from fedskew_client.learners.torch.objectives.base import Criterion, Objective
from fedskew_common.queries.training import LocalTraining
from fedskew_common.task.targets.base import Labels


class CrossEntropy(Objective):
    def labels(self, y: Labels) -> torch.Tensor:
        return torch.tensor(y)

    def loss(self, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(outputs, labels)

    def criterion(self, examples: Examples, local: LocalTraining) -> Criterion:
        rarity = 1 / examples.class_counts().clamp(min=1) if local.class_weighted else None
        return nn.CrossEntropyLoss(rarity)
