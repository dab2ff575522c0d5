from pydantic import Field

from fedskew_server.strategies.base import Strategy, StrategyParams


class DittoParams(StrategyParams):
    mu: float = Field(0.1, gt=0, le=100)
    """The pull toward the global model; lambda in the paper."""


class Ditto(Strategy):
    """Each site also trains its own model, pulled toward the global one (Li et al., ICML 2021).

    This is multi-task learning, at twice the work.
    """

    name = "ditto"
    parameters = DittoParams
    hook = "ditto"
    site_models = True

    def work(self) -> float:
        return 2
