from collections.abc import Iterable

from flwr.app import ArrayRecord, Message, MetricRecord
from flwr.serverapp import strategy as flower
from pydantic import Field

from fedskew_server.strategies.base import StrategyParams
from fedskew_server.strategies.flower import Aggregator


class TrimmedMeanParams(StrategyParams):
    beta: float = Field(0.2, ge=0, lt=0.5)
    """The share of clients cut from each end, rounded down. Above 0, at least one is cut."""


class _CuttingAtLeastOne(flower.FedTrimmedAvg):
    """Flower rounds the share down, which among a few clients cuts no one."""

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        replies = list(replies)
        if self.beta and len(replies) >= TrimmedMean.robust_from:
            self.beta = max(self.beta, 1.25 / len(replies))  # Rounds down to one client.
        return super().aggregate_train(server_round, replies)


class TrimmedMean(Aggregator):
    """Each weight's mean without its extremes (Yin et al., ICML 2018). It ignores sizes."""

    name = "trimmed-mean"
    parameters = TrimmedMeanParams
    takes_topk = False
    robust_from = 3

    def build(self) -> flower.FedAvg:
        return _CuttingAtLeastOne(beta=self.params.beta)
