"""A regression's sums over the site's rows, where those are many enough to hide in."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedskew_client.data.shard import Part
from fedskew_client.learners.base import Records
from fedskew_client.queries.base import Responder
from fedskew_client.refusal import Refusal
from fedskew_common.base.schema import Schema
from fedskew_common.base.text import listed
from fedskew_common.models.regression import (
    blanks,
    candidate_values,
    feature_spans,
    narrowed,
)
from fedskew_common.models.weights import Weights
from fedskew_common.queries.base import Done
from fedskew_common.queries.regression import (
    LARGEST_SUM,
    MAX_COEFFICIENTS,
    RARE_CATEGORIES,
    Derive,
    RegressionQuery,
    Survey,
    Surveyed,
)
from fedskew_common.stats.arrays import Floats, Integers, Mask
from fedskew_common.stats.regression.families import FAMILIES
from fedskew_common.stats.regression.family import Family
from fedskew_common.stats.scaling import ColumnSums
from fedskew_common.task.disclosures import line_to_allow
from fedskew_common.task.fitting import feature_positions
from fedskew_common.task.schema import Task
from fedskew_common.task.targets.base import Labels

MAX_CELLS = 10**8
"""Rows times terms. Each copy of that many takes 800 MB."""

_BLOCK_CELLS = 2**24

Asked = TypeVar("Asked", bound=RegressionQuery)


@dataclass(frozen=True)
class _Sample:
    """The rows that a regression uses, in its columns."""

    task: Task
    family: Family
    x: NDArray[Any]
    y: Labels
    groups: Integers | None
    blank: Mask
    """Of all the site's rows, used or not."""


class _Regressing(Responder[Asked]):
    def sample(self, request: Asked) -> _Sample:
        shard = self.site.shard
        if request.part == "all":
            return self._sample(request, shard.train, shard.test)
        self.require_test_rows_for(request, 0)
        return self._sample(request, shard.train)

    def require_test_rows_for(self, request: Asked, terms: int) -> None:
        """Their sums are what is left of those over all rows, without the training rows'."""
        try:
            self.require_rows_for(self._sample(request, self.site.shard.test), terms)
        except Refusal as refusal:
            raise Refusal(f"in its test rows alone, {refusal}") from None

    def _sample(self, request: Asked, *parts: Part) -> _Sample:
        whole = self.site.task_for(request.setup)
        if request.family not in whole.labels.regressions:
            raise Refusal(f"it knows no {request.family} regression for its target")
        if len(set(request.columns) & {c.name for c in whole.columns}) < len(request.columns):
            raise Refusal("it does not have each of the regression's columns once")
        if not self.policy.label_number:
            raise Refusal("its policy withholds what its labels are like, which a gradient shows")
        task, family = narrowed(whole, request.columns), FAMILIES[request.family]
        chosen = feature_positions(whole, task)
        y = np.concatenate([part.y for part in parts])
        require_room(len(y), len(chosen))
        if not family.takes(y):
            raise Refusal(f"{family.title} needs {family.wants}, and it has other labels")
        block = max(_BLOCK_CELLS // whole.input_shape[0], 1)
        x = np.concatenate(
            [
                part.x[np.arange(start, min(start + block, len(part)))][:, chosen]
                for part in parts
                for start in range(0, len(part), block)
            ]
        )
        blank = blanks(x, task)
        used = request.keep_incomplete | ~blank.any(axis=1)
        groups = [part.groups for part in parts if part.groups is not None]
        patients = np.concatenate(groups)[used] if len(groups) == len(parts) else None
        sample = _Sample(task, family, x[used], y[used], patients, blank)
        if used.any():
            self._require_cover(sample)
        return sample

    def few(self, counts: Any) -> Any:
        """Which of these counts may not leave."""
        least = 1 if self.policy.allows(RARE_CATEGORIES) else self.policy.min_cell
        return (counts > 0) & (counts < least)

    def require_rows_for(self, sample: _Sample, terms: int) -> None:
        patients = len(sample.y if sample.groups is None else np.unique(sample.groups))
        if len(sample.y) and patients < self.policy.min_rows_per_term * terms:
            raise Refusal(
                f"it has too few rows for {terms} terms; fit fewer --columns, or lower"
                " min_rows_per_term in its policy"
            )

    def _require_cover(self, sample: _Sample) -> None:
        """A term's row of the Hessian is a sum over just the rows that have the term."""
        self.policy.require_rows(len(sample.y))
        self.require_rows_for(sample, _terms_held(sample))
        if self.policy.allows(RARE_CATEGORIES):
            return
        allowing = f"add {line_to_allow([RARE_CATEGORIES.name])} to its policy"
        if self.few(sample.family.cells(sample.y)).any() or self.few(len(sample.y)):
            raise Refusal(f"it has an outcome with fewer rows than its min_cell; {allowing}")
        spans = feature_spans(sample.task)
        if rare := [name for name, at in spans.items() if self.few(_cells(sample.x[:, at])).any()]:
            raise Refusal(
                f"in {listed(rare, 3)} it has a category with fewer rows than its min_cell; leave"
                f" that out of --columns, or {allowing}"
            )


def _terms_held(sample: _Sample) -> int:
    """The least that a fit of these rows has."""
    task = sample.task
    levels = np.count_nonzero(sample.x[:, task.numeric_features :].any(axis=0))
    references = len(task.columns) - task.numeric_features
    return int(sample.family.has_intercept + task.numeric_features + levels - references)


def _cells(column: NDArray[Any]) -> Integers:
    """The rows of each category, blank included. A number may be a category in disguise."""
    if column.shape[1] > 1:
        counts = np.count_nonzero(column, axis=0)
        return np.append(counts, len(column) - counts.sum())
    counts = np.unique(column[~np.isnan(column)], return_counts=True)[1]
    unlike_most = counts.sum() - counts.max(initial=0)
    return np.array([counts.sum(), len(column) - counts.sum(), unlike_most])


def require_room(rows: int, terms: int) -> None:
    if terms > 2 * MAX_COEFFICIENTS or rows * terms > MAX_CELLS:
        raise Refusal(f"its rows times the terms are over {MAX_CELLS:,}; fit fewer --columns")


class Surveying(_Regressing[Survey]):
    query = Survey

    def answer(self, request: Survey, received: Records) -> tuple[Schema, Records]:
        sample = self.sample(request)
        rows, groups = len(sample.y), sample.groups
        blank, incomplete = sample.blank.sum(axis=0), int(sample.blank.any(axis=1).sum())
        sums = ColumnSums.of(sample.x).arrays() | {
            "rows": np.array([rows], np.float64),
            "blank": np.where(self.few(blank), 0.0, blank),
            "labels": sample.family.totals(sample.y, sample.task.outputs),
        }
        reply = Surveyed(
            incomplete=None if self.few(incomplete) else incomplete,
            grouped=groups is not None and len(np.unique(groups)) < rows,
        )
        return reply, {"sums": sums}


class Deriving(_Regressing[Derive]):
    query = Derive

    def answer(self, request: Derive, received: Records) -> tuple[Schema, Records]:
        sample, beta = self.sample(request), received["model"]["beta"]
        if beta.shape != (request.equations, len(request.chosen)) or beta.size > MAX_COEFFICIENTS:
            raise Refusal("the coefficients that it was sent do not fit the terms")
        self.require_rows_for(sample, beta.size)
        if request.part == "train":
            self.require_test_rows_for(request, beta.size)
        require_room(len(sample.y), beta.size)
        nothing = {tensor.name: np.zeros(tensor.shape) for tensor in request.layout()}
        with np.errstate(all="ignore"):
            sums = _derived(sample, request, beta) if len(sample.y) else {}
        if not all((np.abs(array) < LARGEST_SUM).all() for array in sums.values()):
            sums = {"overflows": np.ones(1)}
        return Done(), {"sums": nothing | sums}


def _derived(sample: _Sample, request: Derive, beta: Floats) -> Weights:
    family, y = sample.family, sample.y
    x = candidate_values(sample.x, sample.task, request.scaling)[:, request.chosen]
    if request.classes:
        if not np.isin(y, request.classes).all():
            raise Refusal("it has a class that the regression leaves out")
        order = np.argsort(request.classes)
        y = order[np.searchsorted(request.classes, y, sorter=order)]
    found = family.derivatives(x, y, beta)
    sums = {name: np.array(value, np.float64, ndmin=1) for name, value in vars(found).items()}
    if request.spread != "model":
        shares = family.row_gradients(x, y, beta)
        if request.spread == "clustered" and sample.groups is not None:
            patients, patient = np.unique(sample.groups, return_inverse=True)
            by_row, shares = shares, np.zeros((len(patients), beta.size))
            np.add.at(shares, patient, by_row)
        sums |= {"units": np.array([len(shares)], np.float64), "products": shares.T @ shares}
    return sums
