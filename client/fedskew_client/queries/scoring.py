"""Scoring a saved model, within the site's policy."""

from dataclasses import replace
from typing import Literal

import numpy as np

from fedskew_client.learners.applied import Applied, apply_model
from fedskew_client.learners.base import Records
from fedskew_client.queries.base import Responder
from fedskew_client.queries.models import trimmed_scores
from fedskew_client.refusal import Refusal
from fedskew_client.site import PartName
from fedskew_common.base.schema import Schema
from fedskew_common.queries.scoring import Periods, ScoreModel, SumHazard
from fedskew_common.stats.arrays import Integers, Mask
from fedskew_common.stats.errors import effective_groups
from fedskew_common.stats.hazard import periods_of
from fedskew_common.task.assessment import Assessment, Focus
from fedskew_common.task.fitting import breakdown_problem, categories_of
from fedskew_common.task.scores import Scores


class ScoringModel(Responder[ScoreModel]):
    query = ScoreModel
    under_noise = "add"

    def admit(self, request: ScoreModel) -> ScoreModel:
        if request.by and breakdown_problem(self.site.shard.task, request.by):
            request = request.model_copy(update={"by": None})  # Other sites may have the column.
        # These would say what its labels are like.
        without = {"details": False, "calibration": False}
        return request if self.policy.label_number else request.model_copy(update=without)

    def answer(self, request: ScoreModel, received: Records) -> tuple[Schema, Records]:
        rows = apply_model(self.site, request, received, _parts(request.part), request.by)
        if request.complete and len(rows.y) < self.policy.least_values:
            raise Refusal("it has fewer complete rows than its policy will report on")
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
        more = {"units": float(units)}
        if request.calibration:
            target, errors = card.task.labels, dict(scores.errors)
            found = target.calibration(rows.y, rows.outputs, rows.groups, card.label_scaling)
            for name, (value, error) in found.items():
                more[name], errors[name] = value, error
            return Assessment(**scores.model_dump() | more | {"errors": errors})
        return scores.model_copy(update=more)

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


class SummingHazard(Responder[SumHazard]):
    query = SumHazard

    def answer(self, request: SumHazard, received: Records) -> tuple[Schema, Records]:
        if not request.card.task.labels.has_times:
            raise Refusal("its labels have no times")
        if not self.policy.label_number:
            return Periods(periods=[]), {}
        rows = apply_model(self.site, request, received, _parts(request.part))
        event, time = rows.y.T
        periods = periods_of(event == 1, time, rows.outputs[:, 0], self.policy.least_values)
        return Periods(periods=periods), {}


def _parts(part: PartName | Literal["all"]) -> list[PartName]:
    return ["train", "test"] if part == "all" else [part]
