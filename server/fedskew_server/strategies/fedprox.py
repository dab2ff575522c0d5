from pydantic import Field

from fedskew_server.strategies.base import Strategy, StrategyParams


class FedProxParams(StrategyParams):
    mu: float = Field(0.01, gt=0, le=100)
    """The pull toward the global model."""


class FedProx(Strategy):
    """FedAvg, with each client pulled toward the global model (Li et al., MLSys 2020).

    The pull is mu/2 * ||w - w_global||^2. A large mu slows learning on any data.
    """

    name = "fedprox"
    parameters = FedProxParams
    hook = "fedprox"
