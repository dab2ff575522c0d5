"""A race as blocks, while it runs and when it is done."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedskew_common.task.scores import Score
from fedskew_common.task.targets import DEFAULT_TARGET, find_target
from fedskew_server.jobs.kind import Timeline
from fedskew_server.jobs.measure.blocks import measurement_sections, traveling
from fedskew_server.jobs.recommend.result import RecommendResult
from fedskew_server.jobs.train.spec import strategy_flags
from fedskew_server.pages.blocks import Block, Facts, Figure, Section, Table, Text, by_round


def recommendation_sections(result: RecommendResult) -> list[Section]:
    score = find_target(result.target).racing_scores()[result.score]
    rows = [
        [c.label, len(c.scores), c.scores[-1] if c.scores else None, c.lead, c.noise]
        for c in result.candidates
    ]
    flags = strategy_flags(**result.settled())
    facts = {"Recommended": result.strategy, "Learning rate": f"{result.lr:g}"}
    header = ["Candidate", "Rounds", "Last score", "Lead on fedavg", "Noise"]
    blocks: list[Block] = [
        Text(result.reason, "lead"),
        Facts(facts | {"Cost in full runs": f"{result.cost:.1f}"}),
        Text(flags + " --secure" * result.settings.secure, "code"),
        _race_chart({c.label: c.scores for c in result.candidates}, score),
        Table("Candidates", header, rows),
        *(Text(f"{c.label} failed: {c.error}", "warning") for c in result.candidates if c.error),
        Text(result.paper_advice, "note"),
    ]
    measured = measurement_sections(result.measurement)
    return [Section("Recommendation", blocks), *(replace(s, detail=True) for s in measured)]


def racing(timeline: Timeline) -> list[Section]:
    scores: dict[str, list[float]] = {}
    for step in timeline.get("race", []):
        scores.setdefault(step["candidate"], []).append(step["score"])
    if not scores:
        return traveling(timeline)
    last = timeline["race"][-1]
    target = find_target(last.get("target", DEFAULT_TARGET))
    score = target.racing_scores()[last.get("by", target.scores[0].name)]
    return [Section("Race", [_race_chart(scores, score)]), *traveling(timeline)]


def _race_chart(scores: Mapping[str, Sequence[float]], score: Score) -> Figure:
    note, title = "A line ends where its candidate was stopped.", f"{score.heading} in validation"
    chart = by_round("The race", title, scores, note, percent=score.percent)
    return replace(chart, table=replace(chart.table, main=True))
