from fedskew_server.strategies.base import Strategy


class FedAvg(Strategy):
    """The mean of the clients' models, weighted by their rows (McMahan et al., AISTATS 2017)."""

    name = "fedavg"
