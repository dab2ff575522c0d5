from flwr.serverapp import strategy as flower

from fedskew_server.strategies.fedadam import FedAdamParams
from fedskew_server.strategies.flower import ServerOptimizer


class FedYogi(ServerOptimizer):
    """Like FedAdam, with a second moment that changes more slowly (Reddi et al., ICLR 2021)."""

    name = "fedyogi"
    parameters = FedAdamParams
    carries = {"m_t": "dict", "v_t": "dict"}

    def build(self) -> flower.FedAvg:
        params = self.params
        return flower.FedYogi(
            eta=params.server_lr, beta_1=params.beta_1, beta_2=params.beta_2, tau=params.tau
        )
