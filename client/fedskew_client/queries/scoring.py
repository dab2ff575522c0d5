"""Scoring a saved model, within the site's policy."""

from dataclasses import replace
from typing import Literal

import numpy as np

from fedskew_client.learners.applied import Applied, apply_model
from fedskew_client.learners.base import Records
from fedskew_client.queries.base import Responder
from fedskew_client.queries.models import trimmed_scores
from fedskew_client.queries.subgroups import Categorised
from fedskew_client.refusal import Refusal
from fedskew_client.site import PartName
from fedskew_common.base.schema import Schema
from fedskew_common.queries.scoring import Periods, ScoreModel, SumHazard
from fedskew_common.stats.errors import effective_groups
from fedskew_common.stats.hazard import periods_of
from fedskew_common.stats.risk_bins import cells_for_each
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
        return self._broken_down(whole, request, rows, focus), {}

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

    def _broken_down(
        self, whole: Assessment, request: ScoreModel, rows: Applied, focus: Focus
    ) -> Assessment:
        if not request.by or (codes := rows.categories) is None:
            return whole
        names, target = categories_of(self.site.shard.task, request.by), request.card.task.labels
        table = Categorised(codes, rows.groups, focus.min_cell)
        shown = table.large_enough(target.counted(rows.y), np.unique(codes[codes >= 0]).tolist())
        exact = table.large_enough(target.counted(rows.y, rows.outputs, focus), shown)
        focus = replace(focus, most_cells=cells_for_each(len(shown) + 1))
        parts = {
            names[code]: target.of_category(
                self._assessed(request, rows.only(codes == code), focus), code in exact
            )
            for code in shown
        }
        whole = whole.model_copy(update={"subgroups": parts})
        if not (whole.cells and parts):
            return whole
        # Two sets of cells over the same rows could differ by one row, and so give its risk away.
        rest = ~np.isin(codes, shown)
        others = [self._assessed(request, rows.only(rest), focus)] if rest.any() else []
        sides = zip(*(part.cells or () for part in (*parts.values(), *others)), strict=True)
        cells = tuple([cell for own in side for cell in own] for side in sides)
        return whole.model_copy(update={"cells": cells})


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
