from flwr.serverapp import strategy as flower

from fedskew_server.strategies.flower import Aggregator


class FedMedian(Aggregator):
    """Each weight's median over the clients (Yin et al., ICML 2018).

    It withstands a minority of bad clients. It ignores their sizes, and under label skew it
    discards what only a few of them know.
    """

    name = "fedmedian"
    takes_topk = False
    robust_from = 3

    def build(self) -> flower.FedAvg:
        return flower.FedMedian()
