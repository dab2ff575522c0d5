"""Two ways to bring a strategy. From this folder:

export PYTHONPATH=.
export FEDSKEW_STRATEGIES=averaged=my_strategies:Averaged,clipped=my_strategies:Clipped
export FEDSKEW_HOOKS=clipped=my_strategies:ClipGradients
fedskew train --shards SHARDS --strategy clipped --param norm=0.5
"""

import torch
from flwr.app import Array, ArrayRecord
from flwr.serverapp.strategy import FedAvg

import fedskew


class Averaged(FedAvg):
    """A Flower strategy: a running average of FedAvg's models. Its attributes are checkpointed."""

    def __init__(self, memory=0.5):
        super().__init__()
        self.memory = memory
        self.running = {}

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        for name, array in arrays.items():
            new = array.numpy()
            self.running[name] = self.memory * self.running.get(name, new) + (1 - self.memory) * new
        return ArrayRecord({name: Array(value) for name, value in self.running.items()}), metrics


class ClippedParams(fedskew.StrategyParams):
    norm: float = 1.0


class Clipped(fedskew.Strategy):
    """The server half. It keeps the base class's step, which is FedAvg's."""

    parameters = ClippedParams
    hook = "clipped"


class ClipGradients(fedskew.Hook):
    """The client half."""

    def before_step(self):
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.params["norm"])
