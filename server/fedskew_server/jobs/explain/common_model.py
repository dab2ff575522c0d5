"""Fits one regression over the sites, with an intercept each, and asks how it misses.

Only gradients are summed. A Hessian would need fewer exchanges, but it holds the counts of every
two categories together.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from fedskew_common.queries.base import Setup
from fedskew_common.queries.residuals import (
    MOST_LEVELS,
    MOST_OUTCOMES,
    CheckModel,
    CommonModel,
    Gradient,
    Misses,
    Residuals,
    SumGradients,
    Term,
)
from fedskew_common.stats.arrays import Floats
from fedskew_common.task.targets.base import Family
from fedskew_server.federation.calls import Answer, Call
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.sums import Term as Summand
from fedskew_server.federation.sums import Terms
from fedskew_server.jobs.explain.spread import Column

_RAREST_LEVEL = 0.01
_MOST_EXCHANGES = 40
_CLOSE_ENOUGH = 0.2  # The gradient, in its own standard errors.


@dataclass(frozen=True)
class Checked:
    """The common model, and how it misses at each site that took part."""

    family: Family
    model: CommonModel
    label: Column
    columns: list[Column]
    """One for each term."""
    misses: dict[str, list[Misses | None]]

    @property
    def outcomes(self) -> range:
        return range(self.model.label.width)

    def of_outcome(self, outcome: int) -> dict[str, Misses]:
        return {site: found for site, own in self.misses.items() if (found := own[outcome])}

    @cached_property
    def terms(self) -> list[tuple[Column, Term, int]]:
        """Each with the place of its first coefficient."""
        starts = accumulate((term.width for term in self.model.terms), initial=0)
        return list(zip(self.columns, self.model.terms, starts, strict=False))


class _SiteLost(Exception):
    pass


def check_common_model(
    federation: Federation,
    setup: Setup,
    columns: Sequence[Column],
    label: Column,
    family: Family,
    shape: float,
) -> Checked | None:
    """At the sites of `label`. None if fewer than two answer, or there is nothing to fit."""
    terms = {at: term for at, column in enumerate(columns) if (term := _term(column))}
    sites = {site: spread.present for site, spread in label.held.items()}
    if not terms or len(sites) < 2 or not (outcome := _outcome(label)):
        return None
    model = CommonModel(terms=list(terms.values()), label=outcome, shape=shape)
    used = [columns[at] for at in terms]
    while len(sites) > 1:
        fit = _Fit(federation, setup, model, sites)
        with suppress(_SiteLost):
            fitted, misses = fit.run(_curvature(model, used, label))
            return Checked(family, fitted, label, used, misses)
        # Start again, or the model would mix two sets of sites.
        sites = {site: sites[site] for site in fit.answered}
    return None


def _term(column: Column) -> Term | None:
    pooled = column.pooled
    if column.levels:
        common = [v for v in column.levels if pooled.named[v] >= _RAREST_LEVEL * pooled.present]
        term = Term(variable=column.position, levels=common[:MOST_LEVELS])
        return term if len(common) > 1 else None
    if not any(spread.sd for spread in column.held.values()):
        return None
    return Term(variable=column.position, centre=pooled.mean, scale=pooled.sd)


def _outcome(label: Column) -> Term | None:
    if not label.variable.categories:
        mean, sd = label.pooled.mean, label.pooled.sd
        return Term(variable=label.position, centre=mean, scale=sd) if sd else None
    if len(label.levels) < 2:
        return None
    levels = sorted(label.levels[:MOST_OUTCOMES])
    return Term(variable=label.position, levels=levels[1:] if len(levels) == 2 else levels)


def _curvature(model: CommonModel, columns: list[Column], label: Column) -> Floats:
    """Roughly what one row adds to the Hessian's diagonal: outcomes x coefficients."""

    def variances(column: Column, term: Term) -> list[float]:
        shares = [column.pooled.named[level] / column.pooled.present for level in term.levels]
        return [share * (1 - share) for share in shares] or [1]

    inputs = [v for pair in zip(columns, model.terms, strict=True) for v in variances(*pair)]
    return np.outer(variances(label, model.label), inputs)


class _Fit:
    def __init__(
        self, federation: Federation, setup: Setup, model: CommonModel, rows: Mapping[str, float]
    ) -> None:
        self._federation, self._setup, self._model, self._rows = federation, setup, model, rows
        total = sum(rows.values())
        # No site has over a third of the say, so that a large one with a fault still stands out.
        most = 1 / 2 if len(rows) > 2 else np.inf
        self._weights = {site: min(1, most * (total - n) / n) for site, n in rows.items()}
        self._intercepts: dict[str, list[float | None]] = {}
        self._shape = (model.label.width, sum(term.width for term in model.terms))
        self._ridge = max(1, self._shape[1] / 10)
        self.answered: list[str] = []

    def run(self, curvature: Floats) -> tuple[CommonModel, dict[str, list[Misses | None]]]:
        from scipy.optimize import minimize  # Slow to import, and no other job needs it.

        rows = sum(self._weights[site] * n for site, n in self._rows.items())
        scale = np.sqrt(rows * curvature + self._ridge)

        def objective(scaled: Floats) -> tuple[float, Floats]:
            loss, gradient = self._gradient(scaled.reshape(self._shape) / scale)
            return loss, (gradient / scale).ravel()

        options = {"gtol": _CLOSE_ENOUGH, "ftol": 0, "maxfun": _MOST_EXCHANGES}
        found = minimize(
            objective, np.zeros(scale.size), jac=True, method="L-BFGS-B", options=options
        )
        model = self._with(found.x.reshape(self._shape) / scale)
        request = CheckModel(setup=self._setup, common=model, intercepts=self._common_intercepts())
        calls = dict.fromkeys(self._rows, Call(request, check=self._check_residuals))
        misses = {a.client: a.body.outcomes for a in self._federation.ask(calls, optional=True)}
        self._require_all(list(misses))
        return model, misses

    def _gradient(self, coefficients: Floats) -> tuple[float, Floats]:
        request = SumGradients(setup=self._setup, common=self._with(coefficients))
        self._intercepts = {}

        def terms(answer: Answer) -> Terms:
            self._intercepts[answer.client] = answer.body.intercepts
            return {"": Summand(request.terms(answer.body), self._weights[answer.client])}

        calls = dict.fromkeys(self._rows, Call(request, check=self._check_gradient))
        total = self._federation.sum(calls, optional=True, terms=terms).total()
        self._require_all(list(self._intercepts))
        penalty = self._ridge * np.square(coefficients).sum() / 2
        return float(total["loss"] + penalty), total["gradient"] + self._ridge * coefficients

    def _common_intercepts(self) -> list[float]:
        own = np.array(list(self._intercepts.values()), float)
        rows = np.array([[self._rows[site]] for site in self._intercepts]) * ~np.isnan(own)
        means = np.nansum(rows * own, axis=0) / np.maximum(rows.sum(axis=0), 1)
        return list(map(float, means))

    def _with(self, coefficients: Floats) -> CommonModel:
        return self._model.model_copy(update={"coefficients": coefficients.tolist()})

    def _require_all(self, answered: list[str]) -> None:
        self.answered = answered
        if len(answered) < len(self._rows):
            raise _SiteLost

    def _check_gradient(self, reply: Gradient) -> None:
        outcomes, width = self._shape
        if (
            len(reply.intercepts) != outcomes
            or list(map(len, reply.gradient)) != [width] * outcomes
        ):
            raise ValueError("its gradient does not fit the model")

    def _check_residuals(self, reply: Residuals) -> None:
        outcomes, width = self._shape
        classes = max(outcomes, 2) if self._model.label.levels else 0
        found = {(len(m.effects), len(m.risks), len(m.label_risks)) for m in reply.outcomes if m}
        if len(reply.outcomes) != outcomes or found - {(width, width, classes)}:
            raise ValueError("its residuals do not fit the model")
