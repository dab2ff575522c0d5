"""A regression: survey the sites, then step on their summed derivatives until nothing moves."""

from dataclasses import replace
from functools import partial

import numpy as np

from fedskew_common.base.text import in_words
from fedskew_common.models.state import State
from fedskew_common.models.weights import weights_sha256
from fedskew_common.queries.regression import FittedRows, Surveyed
from fedskew_common.stats.regression.newton import Newton
from fedskew_common.stats.regression.ridge import with_chosen_ridge
from fedskew_server.federation.enrolment import enrol
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import rejoin
from fedskew_server.federation.same_sites import SitesLost
from fedskew_server.jobs.fit import troubles
from fedskew_server.jobs.fit.design import Design, family_for, task_for
from fedskew_server.jobs.fit.estimates import Estimates, Solution
from fedskew_server.jobs.fit.model import saved_model
from fedskew_server.jobs.fit.result import FitResult, RowsUsed
from fedskew_server.jobs.fit.spec import FitSpec
from fedskew_server.jobs.fit.sums import Spread, Summing
from fedskew_server.jobs.protocol import Assignment, Event, Outcome, Steps, enrolled
from fedskew_server.jobs.scoring.hazard import with_hazard
from fedskew_server.jobs.validation.protocol import validated


def fit(federation: Federation, spec: FitSpec, assignment: Assignment) -> Steps:
    return validated(
        federation,
        spec,
        assignment,
        partial(_fit, spec),
        again=lambda result: partial(_fit, spec, to_keep=False),
        complete=not spec.keep_incomplete,
    )


def fit_to_training_rows(federation: Federation, spec: FitSpec, assignment: Assignment) -> Steps:
    """A model that the test rows can score."""
    return _fit(spec, federation, assignment, to_keep=False, part="train")


def _fit(
    spec: FitSpec,
    federation: Federation,
    assignment: Assignment,
    to_keep: bool = True,
    part: FittedRows = "all",
) -> Steps:
    """A checkpoint holds just the sites. The few steps are taken again, to the same result."""
    saved = assignment.checkpoint
    roster = rejoin(federation, saved) if saved else enrol(federation, "fit").on_cpu()
    family, task = family_for(roster.task, spec), task_for(roster.task, spec)
    task.labels.positive(spec.positive)
    summing = Summing(federation, roster, task, family, spec.keep_incomplete, part)
    sites = list(roster.sites)
    if not saved:
        yield enrolled(roster, roster.checkpoint(State(), federation))
    settled = saved.data.get("sites") if saved else None
    while True:
        try:
            totals, surveyed = summing.survey(settled or sites, every=bool(settled))
            sites = list(surveyed)
            design = Design(
                task,
                family,
                totals,
                spec.keep_incomplete,
                task.labels.positive(spec.positive),
                sites if spec.by_site else [],
            )
            design.check()
            text = f"Fitting a {family.title} to {design.rows:,} rows at {len(sites)} clients"
            checkpoint = roster.checkpoint(State(data={"sites": sites}), federation)
            yield Event("surveyed", text, {"rows": design.rows}, checkpoint)
            outcome = _solved(summing, spec, design, surveyed, assignment.job)
            return _with_hazard(summing, outcome, sites) if to_keep else outcome
        except SitesLost as lost:
            sites, settled = lost.remaining(federation, settled or sites, len(roster.sites)), None
            yield Event("restarted", f"Fitting anew, without {in_words(lost.clients)}")


def _solved(
    summing: Summing, spec: FitSpec, design: Design, surveyed: dict[str, Surveyed], job: str
) -> Outcome:
    sites, family = list(surveyed), design.family

    def solve(ridge: float) -> Newton:
        newton = Newton(design.start(), design.penalty(ridge), family.least_squares)
        while not newton.ending:
            newton.take(summing.derivatives(design, sites, newton.theta))
        return newton

    if spec.ridge == "auto":
        slopes = design.penalty(1) > 0
        newton, ridge = with_chosen_ridge(solve, slopes, design.rows, family.least_squares)
    else:
        newton, ridge = solve(spec.ridge), spec.ridge
    held = {name: summing.rows_at(name) for name in sites}
    by_client = {name: _rows_used(held[name], surveyed[name], spec) for name in sites}
    behind = [by_client[name].rows or held[name] for name in design.own_intercepts]
    solution = Solution(design, newton, np.array(behind or [1] * design.intercepts, np.float64))
    troubles.require_solved(solution)

    grouped = any(reply.grouped for reply in surveyed.values())
    usual: Spread = "clustered" if grouped else "model"
    kind = usual if spec.standard_errors == "auto" else spec.standard_errors
    spread = {} if kind == "model" else summing.spread(design, sites, newton.theta, kind)
    estimates, model = Estimates(solution, spread), saved_model(solution)
    coefficients, blank = estimates.coefficients(), design.blank_cells()
    dispersion = solution.point.sums.excess / estimates.residual_rows

    fields = summing.roster.result_fields(job, summing.federation)
    fields["warnings"] = [
        *troubles.about_sites(sites, fields["missing"]),
        *troubles.about_rows(design.rows, held, by_client, blank),
        *troubles.about_terms(solution),
        *troubles.about_errors(kind, grouped, estimates.units, dispersion),
        *fields["warnings"],
    ]
    assert newton.first
    classes, events = design.task.classes, family.events(design.label_totals)
    result = FitResult(
        **fields | {"model": family.name},
        positive=classes[design.classes[1]] if len(design.classes) == 2 else None,
        classes=[classes[number] for number in design.classes],
        rows=design.rows,
        events=None if events is None else round(events),
        by_client=by_client,
        blank=blank,
        coefficients=coefficients,
        references={
            column: design.candidates[at].name.removeprefix(f"{column}=")
            for column, at in design.references.items()
        },
        site_intercepts=estimates.site_intercepts(),
        not_estimated=troubles.not_estimated(solution),
        standard_errors=kind,
        ridge=ridge,
        loss=solution.point.sums.loss,
        null_loss=newton.first.sums.loss,
        steps=newton.steps,
        models={"model": sites},
        model_sha256=weights_sha256(model.weights),
        settings=spec,
    )
    return Outcome(result, {"model": model})


def _with_hazard(summing: Summing, outcome: Outcome, sites: list[str]) -> Outcome:
    model, notes = with_hazard(
        summing.federation,
        summing.roster,
        outcome.models["model"],
        sites,
        part="all",
        complete=not summing.keep_incomplete,
    )
    result = outcome.result.model_copy(update={"skipped": notes})
    return replace(outcome, result=result, models={"model": model})


def _rows_used(held: int, reply: Surveyed, spec: FitSpec) -> RowsUsed:
    if spec.keep_incomplete or reply.incomplete is None:
        return RowsUsed(rows=held if spec.keep_incomplete else None, incomplete=reply.incomplete)
    return RowsUsed(rows=held - reply.incomplete, incomplete=reply.incomplete)
