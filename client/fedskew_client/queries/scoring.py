"""Scoring a saved model, within the site's policy."""

from dataclasses import replace

import numpy as np

from fedskew_client.learners.applied import Applied, apply_model
from fedskew_client.learners.base import Records
from fedskew_client.queries.base import Responder
from fedskew_client.queries.models import trimmed_scores
from fedskew_client.refusal import Refusal
from fedskew_client.site import PartName
from fedskew_common.base.schema import Schema
from fedskew_common.queries.scoring import ScoreModel
from fedskew_common.stats.arrays import Integers, Mask
from fedskew_common.stats.errors import effective_groups
from fedskew_common.task.assessment import Assessment, Focus
from fedskew_common.task.fitting import breakdown_problem, categories_of
from fedskew_common.task.scores import Scores


class ScoringModel(Responder[ScoreModel]):
    query = ScoreModel
    under_noise = "add"

    def admit(self, request: ScoreModel) -> ScoreModel:
        if request.by and breakdown_problem(self.site.shard.task, request.by):
            request = request.model_copy(update={"by": None})  # Other sites may have the column.
        # Details would say what its labels are like.
        return (
            request if self.policy.label_number else request.model_copy(update={"details": False})
        )

    def answer(self, request: ScoreModel, received: Records) -> tuple[Schema, Records]:
        parts: list[PartName] = ["train", "test"] if request.part == "all" else [request.part]
        rows = apply_model(self.site, request, received, parts, request.by)
        if not np.isfinite(rows.outputs).all():
            raise Refusal("the model overflows on some of its rows; check their units")
        if request.complete and len(rows.y) < self.policy.least_values:
            raise Refusal("too few of its rows have a value in each of the model's columns")
        focus = Focus(request.card.positive, request.threshold, self.policy.least_values)
        whole = self._assessed(request, rows, focus)
        return whole.model_copy(update={"subgroups": self._subgroups(request, rows, focus)}), {}

    def trim(self, reply: Scores) -> Schema:
        trimmed = trimmed_scores(reply, self.site.shard.task.labels, self.policy)
        if isinstance(trimmed, Assessment):
            subgroups = {name: self.trim(scores) for name, scores in trimmed.subgroups.items()}
            return trimmed.model_copy(update={"subgroups": subgroups})
        return trimmed

    def _assessed(self, request: ScoreModel, rows: Applied, focus: Focus) -> Assessment:
        card = request.card
        scores = card.task.labels.assess(
            rows.y,
            rows.outputs,
            rows.groups,
            card.label_scaling,
            focus if request.details else None,
        )
        units = len(rows.y) if rows.groups is None else effective_groups(rows.groups)
        return scores.model_copy(update={"units": float(units)})

    def _subgroups(self, request: ScoreModel, rows: Applied, focus: Focus) -> dict[str, Assessment]:
        if not request.by or rows.categories is None:
            return {}
        names, target = categories_of(self.site.shard.task, request.by), request.card.task.labels
        codes = np.where(rows.categories < 0, len(names), rows.categories)
        shown = _large_enough(codes, target.counted(rows.y), len(names), focus.min_cell)
        # One category's small count of right answers would follow from the others' and the total.
        sides = target.counted(rows.y, rows.outputs, focus)
        exact = _large_enough(codes, sides, len(names), focus.min_cell)[shown].all()
        focus = replace(focus, rates=bool(exact))
        return {
            names[code]: self._assessed(request, rows.only(codes == code), focus)
            for code in np.flatnonzero(shown)
        }


def _large_enough(codes: Integers, kinds: Integers, categories: int, min_cell: int) -> Mask:
    """The categories to report. No kind of row is rare in one, nor in all the others together.

    The code `categories` stands for a missing value, which is never reported.
    """
    table = np.zeros((categories + 1, kinds.max() + 1), np.int64)
    np.add.at(table, (codes, kinds), 1)

    def small(counts: Integers) -> Mask:
        return np.asarray(((counts > 0) & (counts < min_cell)).any(axis=-1))

    shown = table.any(axis=1) & ~small(table)
    shown[categories] = False
    for code in np.argsort(table.sum(axis=1), kind="stable"):
        if not small(table[~shown].sum(axis=0)):
            break
        shown[code] = False
    return shown[:categories]
