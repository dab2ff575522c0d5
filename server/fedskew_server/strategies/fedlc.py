from pydantic import Field

from fedskew_server.strategies.base import Strategy, StrategyParams


class FedLCParams(StrategyParams):
    tau: float = Field(1.0, gt=0, le=100)


class FedLC(Strategy):
    """Calibrates each site's logits by its class counts (Zhang et al., ICML 2022).

    A site then no longer unlearns the classes that it lacks. A site with one class learns nothing.
    """

    name = "fedlc"
    parameters = FedLCParams
    hook = "fedlc"
    needs_classes = "it calibrates the logits of classes"
