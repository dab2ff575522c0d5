"""SGD and Adam, through torch's functional forms.

The classes in torch.optim import torch's compiler, which costs each client seconds and memory.
"""

from typing import Any

import torch
from torch import nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedskew_common.queries.training import LocalTraining


class Optimizer:
    def __init__(self, model: nn.Module, local: LocalTraining) -> None:
        self._local = local
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        # The fused CPU kernels are quicker, and the default elsewhere is already batched.
        self._fused = all(w.is_cpu and w.dtype == torch.float32 for w in self._weights) or None
        self._first = [torch.zeros_like(weight) for weight in self._weights]
        adaptive = self._weights if local.optimizer == "adam" else []
        self._second = [torch.zeros_like(weight) for weight in adaptive]
        self._steps = [torch.zeros(()) for _ in adaptive]

    def clear_gradients(self) -> None:
        for weight in self._weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        local = self._local
        gradients = {i: w.grad for i, w in enumerate(self._weights) if w.grad is not None}

        def used(tensors: list[Any]) -> list[Any]:
            return [tensors[position] for position in gradients]

        shared: dict[str, Any] = {
            "lr": local.lr,
            "weight_decay": local.weight_decay,
            "maximize": False,
            "fused": self._fused,
        }
        weights, slopes = used(self._weights), list(gradients.values())
        if local.optimizer == "sgd":
            momenta = used(self._first) if local.momentum else []
            sgd(
                weights,
                slopes,
                momenta,
                momentum=local.momentum,
                dampening=0,
                nesterov=False,
                **shared,
            )
        else:
            first, second, steps = used(self._first), used(self._second), used(self._steps)
            adam(
                weights,
                slopes,
                first,
                second,
                [],
                steps,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                **shared,
            )
