"""From the sites' columns to findings: faults first, then what differs once they are set aside."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fedskew_common.task.fixes import Fix
from fedskew_server.jobs.explain.common_model import Checked
from fedskew_server.jobs.explain.findings.columns import missing_question, shift_question
from fedskew_server.jobs.explain.findings.costs import costs_of
from fedskew_server.jobs.explain.findings.faults import Faults
from fedskew_server.jobs.explain.findings.lookalikes import spare_real_differences
from fedskew_server.jobs.explain.findings.oddities import (
    find_odd_numbers,
    find_other_spellings,
    warn_of_opposite_effects,
)
from fedskew_server.jobs.explain.findings.outcomes import outcome_question, relation_questions
from fedskew_server.jobs.explain.findings.placeholders import filled_in, find_placeholders
from fedskew_server.jobs.explain.findings.questions import discoveries
from fedskew_server.jobs.explain.findings.recodings import find_renumbering, find_swaps
from fedskew_server.jobs.explain.findings.units import find_units
from fedskew_server.jobs.explain.result import Cost, Finding
from fedskew_server.jobs.explain.spread import Column
from fedskew_server.jobs.explain.table_one import standardised_differences

Check = Callable[[Sequence[Column], Column], Checked | None]
"""Fits the common model on these columns, at the sites of this label."""

_SIZEABLE = 20
_MOSTLY = 0.4


@dataclass(frozen=True)
class Evidence:
    findings: list[Finding]
    costs: list[Cost]
    warnings: list[str]
    left_out: list[str]
    """Columns that the common model does without."""
    unmodelled: set[str]
    """Sites at which it was not checked."""


def examine(columns: list[Column], check: Check, applied: Mapping[str, Sequence[Fix]]) -> Evidence:
    """`applied` are the fixes that each site has made already."""
    label = next(column for column in columns if column.variable.role == "label")
    columns = [column for column in columns if column.at]
    inputs = [column for column in columns if column.variable.role == "column"]
    differences = {column.name: standardised_differences(column) for column in columns}
    faults = Faults()
    for column in columns if inputs else []:
        if not column.variable.categories:
            find_placeholders(column, faults)
            find_renumbering(faults.sound(column), faults)
            find_units(column, _otherwise_alike(column, differences), faults)
            find_odd_numbers(faults.sound(column), faults)
        else:
            find_other_spellings(column, faults)
    spare_real_differences(columns, differences, faults)

    def usable() -> list[Column]:
        return [c for c in inputs if not faults.sites(c) and not _unevenly_missing(c)]

    def checked_without_faults() -> Checked | None:
        outcome = [column for column in columns if column.variable.role in ("label", "time")]
        return check(usable(), label.apart_from(s for c in outcome for s in faults.sites(c)))

    checked, before = checked_without_faults(), len(faults.findings)
    if checked:
        find_swaps(checked, faults)
        checked = checked_without_faults() if len(faults.findings) > before else checked

    sound = [faults.sound(column) for column in columns]
    modelled = checked is not None
    filled = {column.name: filled_in(column, faults) for column in sound}
    questions = [
        missing_question(_unblanked(c, applied), filled[c.name], faults.hints.get(c.name, {}))
        for c in sound
    ]
    questions += [shift_question(c, faults.hints.get(c.name, {}), modelled=modelled) for c in sound]
    if checked:
        questions += [outcome_question(checked, differences), *relation_questions(checked)]
    found = discoveries([question for question in questions if question])
    if any(finding.kind == "outcome_rate" for finding in found):  # It says all that this would.
        found = [f for f in found if (f.kind, f.column) != ("shift", label.name)]
    warn_of_opposite_effects(label, found, faults)
    at_model = {site for site, own in checked.misses.items() if any(own)} if checked else set()
    return Evidence(
        findings=sorted([*faults.findings, *found], key=lambda f: (not f.fault, -f.size)),
        costs=costs_of(checked) if checked else [],
        warnings=faults.warnings,
        left_out=sorted({c.name for c in inputs} - {c.name for c in usable()}) if checked else [],
        unmodelled=label.at.keys() - at_model if inputs and len(label.at) > 1 else set(),
    )


def _unblanked(column: Column, applied: Mapping[str, Sequence[Fix]]) -> Column:
    """Without the sites whose own fix makes values missing, as that is known."""
    return column.apart_from(
        site
        for site, fixes in applied.items()
        if any(fix.missing and fix.column == column.name for fix in fixes)
    )


def _otherwise_alike(
    column: Column, differences: dict[str, dict[str, float]]
) -> Callable[[str], bool]:
    """Whether a site's rows are like the others' in most other columns."""

    def alike(site: str) -> bool:
        spread = column.at[site]
        limit = 0.25 + 2 * math.sqrt(spread.inflation / spread.rows)
        sizes = [at[site] for name, at in differences.items() if name != column.name and site in at]
        return sum(abs(size) > limit for size in sizes) <= len(sizes) / 4

    return alike


def _unevenly_missing(column: Column) -> bool:
    """Then other columns would stand in for it at some sites only, and seem to act otherwise."""
    shares = [s.missing / s.rows for s in column.at.values() if s.rows >= _SIZEABLE]
    return bool(shares) and max(shares) - min(shares) > _MOSTLY
