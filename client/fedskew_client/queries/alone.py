"""The federation's model beside the site's own, within the site's policy."""

import numpy as np

from fedskew_client.learners.alone import own_regression, own_trees
from fedskew_client.learners.applied import apply_model
from fedskew_client.learners.base import Records
from fedskew_client.queries.base import Responder
from fedskew_client.queries.regression import require_room
from fedskew_client.refusal import Refusal, stop_if_cancelled
from fedskew_common.base.schema import Schema
from fedskew_common.queries.alone import CompareAlone, Compared
from fedskew_common.stats.arrays import Floats, Integers, Mask
from fedskew_common.stats.jackknife import reach_of
from fedskew_common.stats.scaling import Scaling

_MOST_PARTS = 50


class ComparingAlone(Responder[CompareAlone]):
    query = CompareAlone

    def admit(self, request: CompareAlone) -> CompareAlone:
        if not self.policy.label_number:
            raise Refusal("its policy withholds what its labels are like, which the interval shows")
        if self.site.task_for(request.setup).shared() != request.card.task or request.complete:
            raise Refusal("the model is not for its task and all of its rows")
        return request

    def answer(self, request: CompareAlone, received: Records) -> tuple[Schema, Records]:
        target = request.card.task.labels
        if not (score := next((s for s in target.scores if s.name == request.score), None)):
            raise Refusal(f"it does not know the score {request.score}")
        shared = request.model_copy(update={"kept": None})
        rows = apply_model(self.site, shared, received, ["test"])
        patients = np.arange(len(rows.y)) if rows.groups is None else rows.groups
        kinds, withheld = target.counted(rows.y), Compared(rows=len(rows.y))
        rarest = min(len(np.unique(patients[kinds == kind])) for kind in np.unique(kinds))
        if min(rarest, len(self.site.shard.train)) < max(self.policy.least_values, 2):
            return withheld, {}
        models = (rows.outputs, request.card.label_scaling), self._own(request, received)

        def scores(kept: Mask) -> list[float | None]:
            stop_if_cancelled()
            return [score.of(target.score(rows.y[kept], out[kept], None, s)) for out, s in models]

        parts = _parts(patients, kinds)
        both = np.array([scores(parts != part) for part in range(-1, parts.max() + 1)], float)
        if not np.isfinite(both).all():
            return withheld, {}
        reach = reach_of(both[1:, 0] - both[1:, 1], min(rarest - 1, parts.max()))
        if reach < 1e-12 and score.high == 1:  # The models never parted: the rule of three.
            reach = min(3 / rarest, 1)
        return Compared(rows=len(rows.y), federated=both[0, 0], alone=both[0, 1], reach=reach), {}

    def _own(self, request: CompareAlone, received: Records) -> tuple[Floats, Scaling | None]:
        """Its outputs for the test rows, and the scaling of the label that they are in."""
        task, scaling = self.site.task_for(request.setup), request.card.label_scaling
        if request.kept:
            return apply_model(self.site, request, received, ["test"]).outputs, scaling
        if task.kind != "table" or not task.labels.regressions:
            raise Refusal("it can fit no model of its own for this task")
        if request.trees:
            return own_trees(self.site, task, request.trees, scaling), scaling
        require_room(len(self.site.shard.train), task.input_shape[0] * max(task.outputs - 1, 1))
        return own_regression(self.site, task), None


def _parts(patients: Integers, kinds: Integers) -> Integers:
    """Each row's part for the jackknife. The parts hold whole patients, and like outcomes."""
    _, first, patient = np.unique(patients, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(kinds[first], kind="stable"))[patient] % _MOST_PARTS
