"""The likely faults that have been found, and the doubts that fell short of one."""

from dataclasses import dataclass, field
from typing import Any

from fedskew_common.task.fixes import Fix
from fedskew_server.jobs.explain.result import Finding, FindingKind
from fedskew_server.jobs.explain.spread import Column


@dataclass
class Faults:
    findings: list[Finding] = field(default_factory=list)
    hints: dict[str, dict[str, str]] = field(default_factory=dict)
    """By column and site, a sentence for a difference that may be a fault."""
    warnings: list[str] = field(default_factory=list)

    def add(
        self,
        kind: FindingKind,
        column: Column,
        site: str,
        text: str,
        size: float,
        p_value: float,
        **fix: Any,
    ) -> None:
        mend = Fix(column=column.name, why=text, **fix)
        self.findings.append(
            Finding(
                kind=kind,
                column=column.name,
                clients=[site],
                fault=True,
                size=size,
                p_value=p_value,
                text=text,
                fix=mend,
            )
        )

    def hint(self, column: Column, site: str, text: str) -> None:
        self.hints.setdefault(column.name, {}).setdefault(site, text)

    def withdraw(self, finding: Finding, hint: str) -> None:
        self.findings.remove(finding)
        self.hints.setdefault(finding.column, {})[finding.clients[0]] = hint

    def sites(self, column: Column, kind: FindingKind | None = None) -> set[str]:
        found = (f for f in self.findings if f.column == column.name and kind in (None, f.kind))
        return {site for finding in found for site in finding.clients}

    def sound(self, column: Column) -> Column:
        return column.apart_from(self.sites(column))
