from pydantic import Field

from fedskew_common.task.schema import Task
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

    @classmethod
    def objection(cls, task: Task) -> str | None:
        if task.labels.rows_stand_alone:
            return None
        return f"it mixes in public rows, and the loss for {task.target} compares only a site's own"
