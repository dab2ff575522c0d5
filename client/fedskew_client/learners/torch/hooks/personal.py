"""Client halves that keep all or part of a model at the site."""

import re

from torch import nn

from fedskew_client.learners.torch.batches import Examples
from fedskew_client.learners.torch.hooks.base import Fit, Hook
from fedskew_client.learners.torch.hooks.fedprox import FedProx
from fedskew_client.learners.torch.models import copy_of, load_weights, weights_of
from fedskew_common.models.weights import Weights

_NORM = re.compile(r"\w*(Batch|Instance|Group|Layer|RMS)Norm(\dd)?")


def _normalises(layer: nn.Module) -> bool:
    """By name, as torch's layers share no base class, and many libraries write their own."""
    return any(_NORM.fullmatch(kind.__name__) for kind in type(layer).__mro__)


class Personal(Hook):
    """The site's own tensors replace the server's whenever it is scored."""

    keeps_state = True

    def before_evaluation(self) -> None:
        load_weights(self.model, self.state.get("own", {}))


class Local(Personal):
    def before_training(self, examples: Examples) -> None:
        self.before_evaluation()

    def after_training(self, steps: int, fit: Fit) -> None:
        self.state["own"] = weights_of(self.model)

    def reply(self) -> dict[str, Weights]:
        return {}


class FedBN(Personal):
    def before_training(self, examples: Examples) -> None:
        self.before_evaluation()

    def after_training(self, steps: int, fit: Fit) -> None:
        norms = {name for name, layer in self.model.named_modules() if _normalises(layer)}
        weights = weights_of(self.model)
        self.state["own"] = {
            k: array for k, array in weights.items() if k.rpartition(".")[0] in norms
        }


class Ditto(Personal):
    def after_training(self, steps: int, fit: Fit) -> None:
        own = copy_of(self.model)
        load_weights(own, self.state.get("own") or self.received["model"])
        fit(FedProx(own, self.params, self.received))
        self.state["own"] = weights_of(own)
