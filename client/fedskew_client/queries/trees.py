"""The sums for boosted trees, within the site's policy."""

from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from fedskew_client.learners.base import Records
from fedskew_client.learners.trees import TreeLearner
from fedskew_client.queries.base import Responder
from fedskew_client.refusal import Refusal
from fedskew_client.site import Site
from fedskew_common.base.schema import Schema
from fedskew_common.models.forest import Forest
from fedskew_common.queries.trees import (
    MAX_REPLY_BYTES,
    Counted,
    CountRanges,
    SumHistograms,
    Summed,
)
from fedskew_common.stats.trees.cuts import PARTS
from fedskew_common.stats.trees.histograms import Bins

_Asked = TypeVar("_Asked", CountRanges, SumHistograms)

_learners: WeakKeyDictionary[Site, tuple[tuple[bool, int], TreeLearner]] = WeakKeyDictionary()


class _ForTrees(Responder[_Asked]):
    under_noise = "exempt"

    def admit(self, request: _Asked) -> _Asked:
        policy, task = self.policy, self.site.shard.task
        if task.kind != "table":
            raise Refusal("its shard is no table, which trees need")
        if not policy.label_number:
            raise Refusal("its policy withholds what its labels are like, which histograms show")
        if request.min_leaf < policy.min_cell:
            raise Refusal(
                f"its policy wants {policy.min_cell} rows in each leaf; give"
                f" --param min_leaf={policy.min_cell}"
            )
        if len(self.site.shard.train) < policy.least_values:
            raise Refusal("it has fewer training rows than its policy will report on")
        return request

    def learner(self, request: _Asked) -> TreeLearner:
        site, key = self.site, (request.holdout, self.policy.least_values)
        part, kept = site.shard.train, _learners.get(site)
        if kept and kept[0] == key and kept[1].part is part:
            return kept[1]
        sides = site.validation_split()
        # A loss summed over a few rows would show them, so a small site fits on all that it has.
        if not request.holdout or min(map(len, sides)) < self.policy.least_values:
            sides = np.arange(len(part)), np.arange(0)
        _learners[site] = key, TreeLearner(part, site.shard.task, *sides)
        return _learners[site][1]


class CountingRanges(_ForTrees[CountRanges]):
    query = CountRanges

    def answer(self, request: CountRanges, received: Records) -> tuple[Schema, Records]:
        columns, starts = received["ranges"]["column"], received["ranges"]["start"]
        if not ((columns >= 0) & (columns < self.site.shard.task.numeric_features)).all():
            raise Refusal("the ranges do not fit its task")
        _require_small(len(starts) * PARTS)
        counts = self.learner(request).count(columns, starts, request.step)
        return Counted(ranges=len(starts)), {"sums": {"counts": counts}}


class SummingHistograms(_ForTrees[SumHistograms]):
    query = SumHistograms

    def answer(self, request: SumHistograms, received: Records) -> tuple[Schema, Records]:
        task, grown = self.site.task_for(request.setup), request.grown
        if (loss := task.labels.boosting(request.setup.label_scaling)) is None:
            raise Refusal(f"it has no trees for the target {task.target}")
        try:
            forest, bins = Forest.read(received["model"], task), Bins.read(received["bins"], task)
            if not all(0 <= node < forest.nodes for node in request.nodes):
                raise ValueError("the nodes are not in the trees")
            if forest.trees - grown != len(loss.grown):
                raise ValueError("the unfinished trees are not those of one round")
            _require_small(len(request.nodes) * bins.count * 3)
            nodes = np.array(request.nodes, np.int32)
            sums = self.learner(request).sums(forest, grown, nodes, bins, loss)
        except ValueError as error:
            raise Refusal(str(error)) from None
        except OverflowError:
            raise Refusal(
                "its errors are too large to sum exactly; check the units of its label"
            ) from None
        return Summed(trees=grown, nodes=len(nodes)), {"sums": sums}


def _require_small(numbers: int) -> None:
    if 8 * numbers > MAX_REPLY_BYTES:
        raise Refusal(f"its reply would be over the limit of {MAX_REPLY_BYTES >> 20} MB")
