"""FedProx's client half (Li et al., MLSys 2020): add mu/2 * ||w - w_global||^2 to the loss."""

import torch

from fedskew_client.hooks.base import Hook
from fedskew_common.specs import LocalTraining


class FedProx(Hook):
    def before_training(self, labels: torch.Tensor, local: LocalTraining) -> None:
        self._anchors = [(weight, weight.detach().clone()) for weight in self.model.parameters()]

    @torch.no_grad()
    def before_step(self) -> None:
        # The term's gradient is mu * (w - w_global), and adding it is cheaper than autograd.
        mu = float(self.params["mu"])
        for weight, anchor in self._anchors:
            if weight.grad is not None:
                weight.grad.add_(weight - anchor, alpha=mu)
