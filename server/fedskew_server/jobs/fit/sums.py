"""Asking the sites for a regression's sums, and checking each reply before it is added."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from fedskew_common.models.weights import Weights
from fedskew_common.queries.regression import LARGEST_SUM, Derive, FittedRows, Survey, Surveyed
from fedskew_common.stats.arrays import Floats
from fedskew_common.stats.regression.family import Derivatives, Family
from fedskew_common.task.schema import Task
from fedskew_server.federation.calls import Answer, Call
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import Roster
from fedskew_server.federation.same_sites import sum_of_all
from fedskew_server.federation.sums import Sums, Term, Terms
from fedskew_server.jobs.fit.design import Design

Spread = Literal["model", "robust", "clustered"]

_SQUARE = ("hessian", "products")


@dataclass(frozen=True)
class Summing:
    federation: Federation
    roster: Roster
    task: Task
    """With just the regression's columns."""
    family: Family
    keep_incomplete: bool
    part: FittedRows

    def survey(self, sites: list[str], every: bool) -> tuple[Weights, dict[str, Surveyed]]:
        """Of `every` one, or else of as many as answer. Those are then the fit's sites."""
        request, replies = Survey(**self._asked()), dict[str, Surveyed]()
        calls = {
            name: Call(
                request,
                returns={"sums": request.layout(self.task)},
                check=partial(_check_surveyed, self.rows_at(name)),
                expand=partial(_checked_survey, self.rows_at(name)),
            )
            for name in sites
        }

        def terms(answer: Answer) -> Terms:
            replies[answer.client] = answer.body
            return {"": Term(answer.arrays["sums"])}

        def attempt() -> Sums:
            replies.clear()
            least = self.federation.enough_of(len(self.roster.sites))
            return self.federation.sum(calls, least, terms=terms)

        if every:
            return sum_of_all(self.federation, calls, terms).total(), replies
        return self.federation.insist(attempt).total(), replies

    def derivatives(self, design: Design, sites: list[str], theta: Floats) -> Derivatives | None:
        """None if they overflow at any site. Raises SitesLost, like `spread`."""
        sums = self._derive(design, sites, theta, "model")
        if sums["overflows"][0]:
            return None
        return Derivatives(sums["loss"][0], sums["gradient"], sums["hessian"], sums["excess"][0])

    def spread(self, design: Design, sites: list[str], theta: Floats, kind: Spread) -> Weights:
        return self._derive(design, sites, theta, kind)

    def rows_at(self, site: str) -> int:
        held = self.roster.sites[site]
        return held.train_rows + held.test_rows * (self.part == "all")

    def _asked(self) -> dict[str, Any]:
        return {
            "setup": self.roster.setup.model_copy(update={"scaling": None}),
            "family": self.family.name,
            "columns": [column.name for column in self.task.columns],
            "keep_incomplete": self.keep_incomplete,
            "part": self.part,
        }

    def _derive(self, design: Design, sites: list[str], theta: Floats, spread: Spread) -> Weights:
        request = Derive(
            **self._asked(),
            scaling=design.scaling,
            chosen=design.terms,
            classes=design.classes,
            spread=spread,
        )
        calls = {
            name: Call(
                request,
                {"model": {"beta": theta[design.positions(name)]}},
                {"sums": request.layout()},
                expand=partial(_checked_derivatives, self.rows_at(name)),
            )
            for name in sites
        }
        own = np.arange(design.equations) * len(design.terms)

        def terms(answer: Answer) -> Terms:
            arrays = answer.arrays["sums"]
            if not design.own_intercepts:
                return {"": Term(arrays)}
            border = {key: arrays[key][own] for key in ("gradient", *_SQUARE) if key in arrays}
            return {"": Term(arrays), answer.client: Term(border)}

        sums = sum_of_all(self.federation, calls, terms)
        return _with_own_intercepts(design, sums) if design.own_intercepts else sums.total()


def _with_own_intercepts(design: Design, sums: Sums) -> Weights:
    """The slopes' sums are over all sites. An intercept's rows are its own site's."""
    size, whole = design.equations * design.width, dict(sums.total())
    for key in whole.keys() & {"gradient", *_SQUARE}:
        shared = design.positions(design.own_intercepts[0]).ravel()
        full = np.zeros((size,) * whole[key].ndim)
        full[np.ix_(*[shared] * full.ndim)] = whole[key]
        for site in design.own_intercepts:
            at, border = design.positions(site), sums.total(site)[key]
            if key in _SQUARE:
                full[np.ix_(at[:, 0], at.ravel())] = border
                full[np.ix_(at.ravel(), at[:, 0])] = border.T
            else:
                full[at[:, 0]] = border
        whole[key] = full
    return whole


def _check_surveyed(rows: int, reply: Surveyed) -> None:
    if (reply.incomplete or 0) > rows:
        raise ValueError("it claims more incomplete rows than it has rows")


def _checked_survey(rows: int, records: dict[str, Weights]) -> dict[str, Weights]:
    sums = _bounded(records["sums"])
    counts = np.concatenate([sums[key] for key in ("rows", "count", "blank")])
    if counts.min() < 0 or counts.max() > rows or sums["count"].max() > sums["rows"][0]:
        raise ValueError("its counts are below 0, or of more rows than it has")
    if (sums["total"] ** 2 > sums["count"] * sums["squares"] * (1 + 1e-6)).any():
        raise ValueError("its sums of squares are too small for its sums")
    return records


def _checked_derivatives(rows: int, records: dict[str, Weights]) -> dict[str, Weights]:
    sums = _bounded(records["sums"])
    for matrix in (sums[key] for key in _SQUARE if key in sums):
        rounding = 1e-6 * max(np.abs(matrix).max(), rows)
        if np.abs(matrix - matrix.T).max() > rounding or matrix.diagonal().min() < -rounding:
            raise ValueError("its Hessian is not symmetric, or curves the wrong way")
    if not 0 <= sums.get("units", np.zeros(1))[0] <= rows:
        raise ValueError("it claims more groups than rows")
    return records


def _bounded(sums: Weights) -> Weights:
    if max(np.abs(array).max() for array in sums.values()) > LARGEST_SUM:
        raise ValueError("its sums are too large")
    return sums
