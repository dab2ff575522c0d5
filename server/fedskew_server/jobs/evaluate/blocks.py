"""An evaluation as blocks."""

from fedskew_common.base.errors import JobError
from fedskew_common.task.scores import Score
from fedskew_common.task.targets import find_target
from fedskew_common.task.targets.base import Target
from fedskew_server.jobs.evaluate.result import EvaluateResult
from fedskew_server.jobs.scoring.blocks import scoring_sections, shown
from fedskew_server.jobs.train.blocks import baseline_texts
from fedskew_server.pages.blocks import Section, Table, Text

_BESIDE = ("auroc", "observed", "expected", "calibration_slope", "rmse", "r2")
"""The scores that a client's row has room for."""


def leading_score(target: type[Target], wish: str | None) -> Score:
    scores = {score.name: score for score in (*target.scores, *target.detail_scores)}
    if wish and wish not in scores:
        raise JobError(
            f"The target {target.name} has no score {wish}. Name one of {', '.join(scores)}."
        )
    return scores[wish] if wish else target.scores[0]


def evaluation_sections(result: EvaluateResult) -> list[Section]:
    target, spec = find_target(result.target), result.settings
    leading, clients = leading_score(target, spec.score), len(result.by_client)
    interval, value = result.intervals.get(leading.name), leading.of(result)
    found = shown(leading, interval) if interval else leading.show(value)
    rows = f"{result.rows:,} {'test rows' if spec.rows == 'test' else 'rows'}"
    where = f"{rows} at {clients} client{'s' * (clients > 1)}"
    lead = f"{leading.heading} {found} for the model {result.model}, on {where}."
    if value is None:
        lead = f"No client could give the {leading.title} of the model {result.model}, on {where}."
    headline = Section("Evaluation", [Text(lead, "lead"), *baseline_texts(target, result.baseline)])
    scores = scoring_sections(target, result, spec, leading)
    return [headline, *scores, Section("Clients", [_clients(target, result, leading)])]


def _clients(target: type[Target], result: EvaluateResult, leading: Score) -> Table:
    sites = result.by_client
    first = leading if leading.given(sites.values()) else target.scores[0]
    others = [
        score
        for score in (*target.scores, *target.detail_scores)
        if score.name in _BESIDE and score is not first and score.given(sites.values())
    ]
    rows = []
    for name, scores in sites.items():
        interval = result.intervals_by_client[name].get(first.name)
        ends = (interval.low, interval.high) if interval else (None, None)
        rows.append([name, scores.rows, first.of(scores), *ends, *(s.of(scores) for s in others)])
    header = ["Client", "Rows", first.heading, "From", "To", *(score.heading for score in others)]
    return Table(
        f"Each client, with the 95% interval of its {first.title}", header, rows, main=True
    )
