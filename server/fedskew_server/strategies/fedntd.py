from pydantic import Field

from fedskew_server.strategies.base import Strategy, StrategyParams


class FedNTDParams(StrategyParams):
    beta: float = Field(1.0, gt=0, le=100)
    """The weight of the distillation loss."""
    temperature: float = Field(1.0, gt=0, le=100)


class FedNTD(Strategy):
    """Distils the global model on the classes that a row is not (Lee et al., NeurIPS 2022).

    It costs a second forward pass, and with two classes it is FedAvg.
    """

    name = "fedntd"
    parameters = FedNTDParams
    hook = "fedntd"
    needs_classes = "it distils the classes that a row is not"
