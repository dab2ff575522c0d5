from flwr.serverapp import strategy as flower
from pydantic import Field

from fedskew_server.strategies.base import StrategyParams
from fedskew_server.strategies.flower import Aggregator


class TrimmedMeanParams(StrategyParams):
    beta: float = Field(0.2, ge=0, lt=0.5)
    """The share of clients cut from each end, rounded down."""


class TrimmedMean(Aggregator):
    """Each weight's mean without its extremes (Yin et al., ICML 2018). It ignores sizes."""

    name = "trimmed-mean"
    parameters = TrimmedMeanParams
    takes_topk = False

    def build(self) -> flower.FedAvg:
        return flower.FedTrimmedAvg(beta=self.params.beta)
