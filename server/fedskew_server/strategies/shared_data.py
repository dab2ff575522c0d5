from pydantic import Field

from fedskew_server.strategies.base import Strategy, StrategyParams


class SharedDataParams(StrategyParams):
    share: float = Field(0.25, gt=0, le=4)
    """Public rows for each of the site's own."""


class SharedData(Strategy):
    """Every site mixes a public shard into its batches (Zhao et al., 2018).

    It needs such data, with all the classes, installed at each site.
    """

    name = "shared-data"
    parameters = SharedDataParams
    hook = "shared-data"
