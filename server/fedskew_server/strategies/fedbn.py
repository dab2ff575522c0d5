from fedskew_server.strategies.base import Strategy


class FedBN(Strategy):
    """Each site keeps its own normalisation layers (Li et al., ICLR 2021).

    The server averages them all the same, so that a new site has a whole model to start from.
    """

    name = "fedbn"
    hook = "fedbn"
    site_models = True

    def warnings(self) -> list[str]:
        if any(tensor.buffer for tensor in self.layout):
            return []
        return ["The model has no BatchNorm. With no other normalisation layer, fedbn is FedAvg."]
