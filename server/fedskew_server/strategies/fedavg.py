from flwr.serverapp import strategy as flower

from fedskew_server.strategies.flower import FlowerStrategy


class FedAvg(FlowerStrategy):
    """The mean of the clients' models, weighted by their rows (McMahan et al., AISTATS 2017)."""

    name = "fedavg"

    def build(self) -> flower.FedAvg:
        return flower.FedAvg()
