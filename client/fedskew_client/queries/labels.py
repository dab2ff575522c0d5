"""The site's labels."""

import numpy as np

from fedskew_client.learners.base import Records
from fedskew_client.queries.base import Responder
from fedskew_client.queries.models import trimmed_scores
from fedskew_client.refusal import Refusal
from fedskew_common.base.schema import Schema
from fedskew_common.queries.labels import LabelSums, ScoreConstant, SumLabels
from fedskew_common.task.scores import Scores


class SummingLabels(Responder[SumLabels]):
    query = SumLabels
    under_noise = "exempt"

    def answer(self, request: SumLabels, received: Records) -> tuple[Schema, Records]:
        target = self.site.task_for(request.setup).labels
        sums = target.without_small(target.sums(self.site.shard.train.y), self.policy.least_values)
        if self.policy.noise or not self.policy.label_number:
            sums = sums.without([True] * target.summed)
        return LabelSums(sums=sums), {}


class ScoringConstant(Responder[ScoreConstant]):
    query = ScoreConstant

    def admit(self, request: ScoreConstant) -> ScoreConstant:
        if not self.policy.label_number:
            raise Refusal("its policy withholds what its labels are like")
        return request

    def answer(self, request: ScoreConstant, received: Records) -> tuple[Schema, Records]:
        target, test = self.site.task_for(request.setup).labels, self.site.shard.test
        outputs = np.broadcast_to(request.outputs, (len(test), target.width))
        return target.score(test.y, outputs, test.groups, request.setup.label_scaling), {}

    def trim(self, reply: Scores) -> Schema:
        return trimmed_scores(reply, self.site.shard.task.labels, self.policy)
