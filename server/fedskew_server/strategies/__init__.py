"""The strategies that a job can name."""

from fedskew_common.errors import InputError
from fedskew_server.strategies.base import Strategy
from fedskew_server.strategies.fedadam import FedAdam
from fedskew_server.strategies.fedavg import FedAvg
from fedskew_server.strategies.fedavgm import FedAvgM
from fedskew_server.strategies.fedmedian import FedMedian
from fedskew_server.strategies.fedopt import FedOpt
from fedskew_server.strategies.fedprox import FedProx

STRATEGIES: dict[str, type[Strategy]] = {
    strategy.name: strategy for strategy in (FedAvg, FedProx, FedAdam, FedAvgM, FedMedian, FedOpt)
}


def find_strategy(name: str) -> type[Strategy]:
    if name not in STRATEGIES:
        raise InputError(f"The strategy {name!r} is unknown (valid: {', '.join(STRATEGIES)}).")
    return STRATEGIES[name]
