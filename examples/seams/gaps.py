"""A toy query, in one file: how many of a table's numbers are missing.

FEDSKEW_QUERIES=gaps=gaps:CountingGaps
"""

import numpy as np

from fedskew_client.queries.base import Responder
from fedskew_common.queries.base import JobQuery, Reply
from fedskew_common.task.disclosures import Disclosure

GAPS = Disclosure("gaps", "How many numbers the training rows have, and how many are missing")


class Gaps(Reply):
    cells: int
    missing: int


class CountGaps(JobQuery):
    message_type = "query.gaps"
    reply = Gaps
    discloses = (GAPS,)
    jobs = ("census",)

    def terms(self, reply):
        return {"counts": np.array([reply.cells, reply.missing])}


class CountingGaps(Responder):
    query = CountGaps

    def answer(self, request, received):
        shard = self.site.shard
        numbers = shard.train.x[:, : shard.task.numeric_features]
        return Gaps(cells=numbers.size, missing=np.isnan(numbers).sum()), {}

    def trim(self, reply):
        few = reply.missing < self.policy.min_cell
        return reply.model_copy(update={"missing": 0}) if few else reply
