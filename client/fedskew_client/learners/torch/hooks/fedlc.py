"""FedLC's client half: lower each class's logit by tau * (its rows at the site) ** -1/4."""

import torch

from fedskew_client.learners.torch.batches import Examples
from fedskew_client.learners.torch.hooks.base import Hook
from fedskew_client.learners.torch.objectives.base import Criterion


class FedLC(Hook):
    def before_training(self, examples: Examples) -> None:
        # An absent class gets 100 tau, so that training leaves its logit alone.
        self._margins = float(self.params["tau"]) * examples.class_counts().clamp(min=1e-8) ** -0.25

    def loss(self, x: torch.Tensor, y: torch.Tensor, criterion: Criterion) -> torch.Tensor:
        return criterion(self.model(x) - self._margins, y)
