from flwr.serverapp import strategy as flower
from pydantic import Field

from fedskew_server.strategies.base import StrategyParams
from fedskew_server.strategies.flower import ServerOptimizer


class FedOptParams(StrategyParams):
    server_lr: float = Field(1.5, gt=0, le=100)
    """At 1 this is FedAvg."""


class FedOpt(ServerOptimizer):
    """The mean update as a gradient for SGD on the server (Reddi et al., ICLR 2021).

    Flower's class of this name takes no step of its own, so its FedAvgM does, without momentum.
    """

    name = "fedopt"
    parameters = FedOptParams

    def build(self) -> flower.FedAvg:
        return flower.FedAvgM(server_learning_rate=self.params.server_lr)
