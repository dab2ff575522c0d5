from flwr.serverapp import strategy as flower
from pydantic import Field

from fedskew_server.strategies.base import StrategyParams
from fedskew_server.strategies.flower import ServerOptimizer


class FedAdagradParams(StrategyParams):
    server_lr: float = Field(0.03, gt=0, le=100)
    """About how far each weight moves in the first round."""
    tau: float = Field(1e-3, gt=0, le=1)


class FedAdagrad(ServerOptimizer):
    """The mean update as a gradient for Adagrad on the server (Reddi et al., ICLR 2021).

    Its steps only ever shrink, so it can stall in long runs.
    """

    name = "fedadagrad"
    parameters = FedAdagradParams
    carries = {"m_t": "dict", "v_t": "dict"}

    def build(self) -> flower.FedAvg:
        return flower.FedAdagrad(eta=self.params.server_lr, tau=self.params.tau)
