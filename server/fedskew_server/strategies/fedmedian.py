from flwr.serverapp import strategy as flower

from fedskew_server.strategies.flower import FlowerStrategy


class FedMedian(FlowerStrategy):
    """Each weight's median over the clients (Yin et al., ICML 2018).

    It withstands a minority of bad clients. It ignores their sizes, and under label skew it
    discards what only a few of them know.
    """

    name = "fedmedian"
    averages = False
    takes_topk = False

    def build(self) -> flower.FedAvg:
        return flower.FedMedian()
