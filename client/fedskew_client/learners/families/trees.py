"""Saved boosted trees. `fedskew_common.models.forest` says what their arrays are."""

import numpy as np

from fedskew_client.data.shard import Rows
from fedskew_client.learners.families.base import Family, in_blocks
from fedskew_client.refusal import Refusal
from fedskew_common.models.forest import Forest, column_values
from fedskew_common.stats.arrays import Floats


class Trees(Family):
    def outputs(self, rows: Rows) -> Floats:
        task = self.card.task
        try:
            forest, blocks = Forest.read(self.weights, task), in_blocks(rows, task.input_shape[0])
            return np.concatenate([forest.outputs(column_values(block, task)) for block in blocks])
        except ValueError as error:
            raise Refusal(str(error)) from None
