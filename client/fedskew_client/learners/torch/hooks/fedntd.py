"""FedNTD's client half: keep the global model's view of the classes that a row is not."""

import torch
from torch.nn import functional

from fedskew_client.learners.torch.batches import Examples
from fedskew_client.learners.torch.hooks.base import Hook
from fedskew_client.learners.torch.models import copy_of
from fedskew_client.learners.torch.objectives.base import Criterion


class FedNTD(Hook):
    def before_training(self, examples: Examples) -> None:
        self._teacher = copy_of(self.model).requires_grad_(False)
        self._teacher.eval()

    def loss(self, x: torch.Tensor, y: torch.Tensor, criterion: Criterion) -> torch.Tensor:
        logits, temperature = self.model(x), float(self.params["temperature"])
        others = torch.arange(logits.shape[1] - 1, device=y.device).expand(len(y), -1)
        others = others + (others >= y[:, None])
        student, teacher = (
            (values.gather(1, others) / temperature).log_softmax(dim=1)
            for values in (logits, self._teacher(x))
        )
        forgetting = functional.kl_div(student, teacher, reduction="batchmean", log_target=True)
        return criterion(logits, y) + float(self.params["beta"]) * temperature**2 * forgetting
