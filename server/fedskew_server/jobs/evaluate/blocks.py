"""An evaluation as blocks."""

from fedskew_common.task.scores import Score
from fedskew_common.task.targets import find_target
from fedskew_common.task.targets.base import Target
from fedskew_server.jobs.evaluate.result import EvaluateResult
from fedskew_server.jobs.scoring.blocks import heading_of, overall, scoring_sections
from fedskew_server.jobs.train.blocks import baseline_texts
from fedskew_server.pages.blocks import Section, Table, Text

_BESIDE = ("auroc", "observed", "expected", "calibration_slope", "rmse", "r2")
"""The scores that a client's row has room for."""


def evaluation_sections(result: EvaluateResult) -> list[Section]:
    target, spec = find_target(result.target), result.settings
    known = (*target.scores, *target.detail_scores)
    leading = next((score for score in known if score.name == spec.score), known[0])
    lead = Text(_lead(target, result, leading), "lead")
    headline = Section("Evaluation", [lead, *baseline_texts(target, result.baseline)])
    scores = scoring_sections(target, result, spec, leading)
    return [headline, *scores, Section("Clients", [_clients(target, result, leading)])]


def _lead(target: type[Target], result: EvaluateResult, score: Score) -> str:
    """It counts only the rows and clients that gave this score."""
    if score.of(result) is None:
        return f"No client could give the {score.title} of the model {result.model}."
    sites = [site for site, _ in score.given(result.by_client.values())]
    if score in target.detail_scores and result.curves:
        sites = [result.by_client[name] for name in result.curves.clients]
    spec = result.settings
    rows = f"{sum(site.rows for site in sites):,} {'test rows' if spec.rows == 'test' else 'rows'}"
    return (
        f"{heading_of(score, result, spec)}: {overall(score, result)} for the model"
        f" {result.model}, on {rows} at {len(sites)} client{'s' * (len(sites) > 1)}."
    )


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
