"""The client half of a strategy: the points at which it can change local training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import nn

from fedskew_common.specs import LocalTraining, Params
from fedskew_common.weights import Weights

Criterion = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass
class Hook:
    """Made anew for each request. This base class is plain local training."""

    keeps_state: ClassVar[bool] = False

    model: nn.Module
    """Holds the server's weights when the hook is made."""
    params: Params
    received: dict[str, Weights]
    """The array records that came with the request."""
    state: dict[str, Weights]
    """With `keeps_state`: what training left here in the site's last accepted round."""

    def before_training(self, labels: torch.Tensor, local: LocalTraining) -> None:
        pass

    def loss(self, x: torch.Tensor, y: torch.Tensor, criterion: Criterion) -> torch.Tensor:
        return criterion(self.model(x), y)

    def before_step(self) -> None:
        """Between the backward pass and the optimizer's step."""

    def after_training(self, steps: int) -> dict[str, Weights]:
        """Array records to return beside the model."""
        return {}

    def before_evaluation(self) -> None:
        pass
