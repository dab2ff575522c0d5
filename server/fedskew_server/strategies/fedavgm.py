from flwr.serverapp import strategy as flower
from pydantic import Field

from fedskew_server.strategies.base import StrategyParams
from fedskew_server.strategies.flower import ServerOptimizer


class FedAvgMParams(StrategyParams):
    server_momentum: float = Field(0.7, ge=0, lt=1)
    """At 0, Flower's default, this is FedAvg."""
    server_lr: float = Field(1.0, gt=0, le=100)


class FedAvgM(ServerOptimizer):
    """FedAvg with momentum on the server (Hsu, Qi and Brown, 2019).

    It steadies rounds that sample few clients, and can overshoot in short runs.
    """

    name = "fedavgm"
    parameters = FedAvgMParams
    carries = {"momentum_vector": "list"}

    def build(self) -> flower.FedAvg:
        return flower.FedAvgM(
            server_learning_rate=self.params.server_lr, server_momentum=self.params.server_momentum
        )
