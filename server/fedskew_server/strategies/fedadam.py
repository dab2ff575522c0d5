from flwr.serverapp import strategy as flower
from pydantic import Field

from fedskew_server.strategies.base import StrategyParams
from fedskew_server.strategies.flower import ServerOptimizer


class FedAdamParams(StrategyParams):
    server_lr: float = Field(0.01, gt=0, le=100)
    """About how far each weight moves in a round. Flower's default, 0.1, is often too far."""
    beta_1: float = Field(0.9, ge=0, lt=1)
    beta_2: float = Field(0.99, ge=0, lt=1)
    tau: float = Field(1e-3, gt=0, le=1)
    """Added to the root of the second moment."""


class FedAdam(ServerOptimizer):
    """The mean update as a gradient for Adam on the server (Reddi et al., ICLR 2021).

    It starts more slowly than FedAvg, and is sensitive to the server's rate.
    """

    name = "fedadam"
    parameters = FedAdamParams
    carries = {"m_t": "dict", "v_t": "dict"}

    def build(self) -> flower.FedAvg:
        params = self.params
        return flower.FedAdam(
            eta=params.server_lr, beta_1=params.beta_1, beta_2=params.beta_2, tau=params.tau
        )
