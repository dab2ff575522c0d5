"""Real differences that a factor fits as well as it fits other units."""

import math
import re
from collections.abc import Mapping

from fedskew_common.queries.spread import Spread
from fedskew_common.task.fixes import Fix
from fedskew_server.jobs.explain.findings.conversions import KNOWN
from fedskew_server.jobs.explain.findings.faults import Faults
from fedskew_server.jobs.explain.spread import Column

_FAR = 2  # Standard deviations.
_BEYOND_PATIENTS = 100
_EVENTS_RATIO = 2
_GROWS = re.compile("^age|[^a-z]age|weight|mass|height|length|waist", re.IGNORECASE)


def spare_real_differences(
    columns: list[Column], differences: Mapping[str, Mapping[str, float]], faults: Faults
) -> None:
    """Withdraws the findings of other units that the site's other columns account for."""
    by_role = {column.variable.role: column for column in columns}
    faulty = {finding.column for finding in faults.findings}
    for finding in list(faults.findings):
        if finding.kind != "units" or not (fix := finding.fix):
            continue
        (site,) = finding.clients
        far = [
            name
            for name, at in differences.items()
            if name not in faulty and abs(at.get(site, 0)) > _FAR
        ]
        if "time" in by_role and finding.column == by_role["time"].name:
            if "label" in by_role and _followed_otherwise(by_role["label"], site, fix):
                faults.withdraw(
                    finding,
                    f"The share of events at {site} differs in the same direction, as it does with"
                    " another length of follow-up. Ask the site about that, and for its unit.",
                )
        elif far and _patients_could_do_it(fix):
            faults.withdraw(
                finding,
                f"Other units at {site} cannot be ruled out, but it is far from the others in"
                f" {far[0]} too, so it may well have other patients. Ask the site for its unit.",
            )


def _followed_otherwise(events: Column, site: str, fix: Fix) -> bool:
    """A shorter follow-up sees fewer events, and another unit of time sees the same."""
    if site not in events.held or len(events.held) < 2:
        return False
    own, others = events.held[site], events.apart_from([site]).pooled
    shorter, longer = (own, others) if fix.factor > 1 else (others, own)
    return _EVENTS_RATIO * _share_of_events(shorter) < _share_of_events(longer)


def _share_of_events(spread: Spread) -> float:
    return spread.named.get(1, 0) / spread.present


def _patients_could_do_it(fix: Fix) -> bool:
    """Children are a twelfth as old as adults, but have no 38th of their cholesterol."""
    if _GROWS.search(fix.column):
        return True
    usual = any(
        math.isclose(conversion.factor, fix.factor, rel_tol=1e-6) and conversion.suits(fix.column)
        for conversion in KNOWN
    )
    return not (usual or fix.offset) and max(fix.factor, 1 / fix.factor) < _BEYOND_PATIENTS
