"""What `--secure` adds to any kind of job: masked sums, and an account of what the server saw."""

from collections.abc import Callable
from dataclasses import asdict, replace

from fedskew_common.models.state import State
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.secure import Secure, Seen
from fedskew_server.jobs.protocol import Assignment, Event, Steps, relayed
from fedskew_server.jobs.result import Result, Secured
from fedskew_server.pages.blocks import Section, Text

_KEY = "secure"
_REGROUPED = (
    "Masking protects little in this job. Sums were made with and without one or two sites, as a"
    " validation does, and the server could subtract them to get those sites' own part."
)


def secured(
    federation: Federation, assignment: Assignment, protocol: Callable[[Assignment], Steps]
) -> Steps:
    seen = Seen()
    if saved := assignment.checkpoint:
        seen, data = Seen(**saved.data[_KEY]), {k: v for k, v in saved.data.items() if k != _KEY}
        assignment = replace(assignment, checkpoint=State(saved.arrays, data))
    federation.secure = Secure(assignment.job, seen)

    def recast(event: Event) -> Event:
        if not (inner := event.checkpoint):
            return event
        return replace(event, checkpoint=State(inner.arrays, inner.data | {_KEY: asdict(seen)}))

    outcome = yield from relayed(protocol(assignment), recast)
    assert isinstance(outcome.result, Result)
    warnings = [*outcome.result.warnings, *[_REGROUPED] * seen.regrouped]
    account = {"secure": Secured(**asdict(seen)), "warnings": warnings}
    return replace(outcome, result=outcome.result.model_copy(update=account))


def secure_sections(secure: Secured | None) -> list[Section]:
    if secure is None:
        return []
    lines = []
    if secure.masked:
        over = f"only as sums over {secure.fewest_sites} sites or more"
        lines.append(f"The server had these {over}: {'; '.join(secure.masked)}.")
    if secure.sealed:
        lines.append("The server could read no traveling model, as each was sealed for the sites.")
    lines.append(
        f"Of each site by itself, the server had at most: {'; '.join(secure.site_by_site)}."
    )
    return [Section("What the server saw", list(map(Text, lines)))]
