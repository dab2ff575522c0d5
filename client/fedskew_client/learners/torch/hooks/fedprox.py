"""FedProx's client half: add mu/2 * ||w - w_global||^2 to the loss."""

import torch

from fedskew_client.learners.torch.batches import Examples
from fedskew_client.learners.torch.hooks.base import Hook


class FedProx(Hook):
    def before_training(self, examples: Examples) -> None:
        self._anchors = [
            (weight, torch.empty_like(weight).copy_(torch.tensor(self.received["model"][name])))
            for name, weight in self.model.named_parameters()
        ]

    @torch.no_grad()
    def before_step(self) -> None:
        # The term's gradient is mu * (w - w_global), and adding it is cheaper than autograd.
        mu = float(self.params["mu"])
        for weight, anchor in self._anchors:
            if weight.grad is not None:
                weight.grad.add_(weight - anchor, alpha=mu)
