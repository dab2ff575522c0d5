"""SCAFFOLD's client half: replace the site's own drift by the federation's in every gradient."""

import numpy as np
import torch

from fedskew_client.learners.torch.batches import Examples
from fedskew_client.learners.torch.hooks.base import Fit, Hook
from fedskew_client.learners.torch.models import as_array
from fedskew_common.models.weights import Weights


class Scaffold(Hook):
    """The site's control is the mean of its raw gradients.

    With plain SGD that equals the paper's option II, (x - y) / (steps * lr) - c + c_i. Unlike that
    formula, it stays right under momentum and Adam.
    """

    keeps_state = True

    def before_training(self, examples: Examples) -> None:
        control = self.received["control"]
        self._own = self.state.get("control") or {k: np.zeros_like(c) for k, c in control.items()}
        named = self.model.named_parameters(remove_duplicate=False)
        self._weights = {name: weight for name, weight in named if name in control}
        self._corrections = {
            weight: torch.empty_like(weight).copy_(torch.tensor(control[name] - self._own[name]))
            for name, weight in self._weights.items()
        }
        self._sums = {weight: torch.zeros_like(weight) for weight in self._corrections}

    @torch.no_grad()
    def before_step(self) -> None:
        for weight, correction in self._corrections.items():
            if weight.grad is not None:
                self._sums[weight].add_(weight.grad)
                weight.grad.add_(correction)

    def after_training(self, steps: int, fit: Fit) -> None:
        self.state["control"] = {
            name: as_array(self._sums[weight] / steps) for name, weight in self._weights.items()
        }

    def reply(self) -> dict[str, Weights]:
        change = {name: new - self._own[name] for name, new in self.state["control"].items()}
        return super().reply() | {"control": change}
