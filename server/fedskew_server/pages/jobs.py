"""A job of any kind and in any state, as sections."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fedskew_common.results import (
    Job,
    JobEvent,
    MeasureResult,
    RecommendResult,
    Round,
    TrainResult,
)
from fedskew_common.specs import MeasureSpec
from fedskew_common.task.scores import Scores
from fedskew_server.jobs.measure.blocks import heat_map, measurement_sections
from fedskew_server.jobs.train.blocks import (
    client_scores,
    race_chart,
    race_section,
    strategy_label,
    training_sections,
)
from fedskew_server.pages.blocks import Block, Section, Table, Text
from fedskew_server.store.jobs import Store

TITLES = {"measure": "Measurement", "train": "Training", "recommend": "Recommendation"}
RESULTS: dict[str, type[MeasureResult | TrainResult | RecommendResult]] = {
    "measure": MeasureResult,
    "train": TrainResult,
    "recommend": RecommendResult,
}


def job_sections(store: Store, job: Job) -> list[Section]:
    if job.state == "done":
        return result_sections(store.result(job.id))
    return _progress_sections(job, store.timeline(job.id))


def main_table(stored: Mapping[str, Any]) -> Table:
    """The one that is worth a spreadsheet."""
    result = RESULTS[stored["settings"]["kind"]].model_validate(stored)
    if isinstance(result, MeasureResult):
        return heat_map(result.accuracy, result.groups, result.outliers).table
    if isinstance(result, TrainResult):
        return client_scores(result.by_client).table
    return race_chart({c.label: c.scores for c in result.candidates}, result.settings.score).table


def result_sections(stored: Mapping[str, Any]) -> list[Section]:
    result = RESULTS[stored["settings"]["kind"]].model_validate(stored)
    if isinstance(result, MeasureResult):
        sections = measurement_sections(result)
    elif isinstance(result, RecommendResult):
        sections = _recommendation(result)
    else:
        sections = training_sections(result.rounds, result.by_client)
        trained = f"{len(result.rounds)} rounds of {strategy_label(result.strategy, result.params)}"
        sections[0].blocks.insert(0, Text(f"{trained}, on the model {result.model}.", "lead"))
        sections[-1].blocks.extend(_models(result))
        sections += _recommendation(result.recommendation) if result.recommendation else []
    if not isinstance(result, MeasureResult):
        sections[0].blocks.extend(Text(warning, "warning") for warning in result.warnings)
    facts = {"job": result.job, "model built": result.model, **result.versions}
    if isinstance(result, TrainResult) and result.model_sha256:
        facts["model_sha256"] = result.model_sha256
    clients = [[name, c.train_rows, c.test_rows, c.device] for name, c in result.clients.items()]
    repeating: list[Block] = [
        *_settings(stored["settings"], facts),
        Table("Who took part", ["Client", "Training rows", "Test rows", "Device"], clients),
    ]
    title = f"To repeat this {TITLES[result.settings.kind].lower()}"
    return [*sections, *_missing(result.missing_reasons), Section(title, repeating)]


def _progress_sections(job: Job, timeline: Sequence[JobEvent]) -> list[Section]:
    """What an unfinished job has to show so far."""

    def of(kind: str) -> list[dict[str, Any]]:
        return [event.data for event in timeline if event.kind == kind]

    sections = [Section("State", _state(job, timeline))]
    if rounds := of("round"):
        by_client = {name: Scores(**scores) for name, scores in rounds[-1]["by_client"].items()}
        sections += training_sections([Round(**played) for played in rounds], by_client)
    if (raced := of("race")) and not isinstance(job.spec, MeasureSpec):
        scores: dict[str, list[float]] = {}
        for step in raced:
            scores.setdefault(step["candidate"], []).append(step["score"])
        sections.append(Section("Race", [race_chart(scores, job.spec.score)]))
    if origins := of("origin"):
        accuracy = {origin["origin"]: origin["accuracy"] for origin in origins}
        sections.append(Section("Models traveling", [heat_map(accuracy, [], [])]))
    missing = {miss["client"]: miss["reason"] for miss in of("missing")}
    return [
        *sections,
        *_missing(missing),
        Section("Settings", _settings(job.spec.model_dump(), {})),
    ]


def _state(job: Job, timeline: Sequence[JobEvent]) -> list[Block]:
    resume = Text("Resume it to go on from its last checkpoint, or start another job.")
    if job.state == "failed":
        return [Text(job.error or "It failed.", "error"), resume]
    if job.state == "cancelled":
        return [Text("This job was cancelled.", "lead"), resume]
    if job.state == "queued":
        return [Text("Waiting for the jobs ahead of it. Cancel those to start it sooner.", "lead")]
    last = next((event for event in reversed(timeline) if event.kind != "missing"), None)
    data = last.data if last else {}
    match last and last.kind:
        case "waiting":
            advice = "Check that the clients run; `fedskew client --check` tests a site's link."
            return [Text(f"{data['message']}.", "warning"), Text(advice)]
        case "round":
            text = f"Round {data['round']} of {data['total']} is done."
        case "origin":
            text = f"{data['done']} of {data['total']} models have traveled."
        case "race":
            text = f"Racing: {data['done'] / data['total']:.0%} of the budget is spent."
        case _:
            text = "The clients are at work. The first results will appear here."
    return [Text(text, "lead")]


def _recommendation(result: RecommendResult) -> list[Section]:
    return [race_section(result), *measurement_sections(result.measurement)]


def _models(result: TrainResult) -> list[Block]:
    if result.site_models:
        where = f"models/{result.job}.safetensors"
        return [Text(f"Each site keeps a model of its own, as {where} in its state folder.")]
    rows = [[name, ", ".join(clients)] for name, clients in result.models.items()]
    return [Table("Who uses which model", ["Model", "Clients"], rows)] if len(rows) > 1 else []


def _missing(reasons: Mapping[str, str]) -> list[Section]:
    table = Table("Clients that missed a request", ["Client", "Why"], list(reasons.items()))
    return [Section("Missing clients", [table])] if reasons else []


def _settings(settings: Mapping[str, Any], facts: Mapping[str, str]) -> list[Block]:
    table: list[Block] = (
        [Table("Job and versions", ["", "Value"], list(facts.items()))] if facts else []
    )
    note = Text("Its settings, as the body of POST /v1/jobs:", "note")
    return [note, Text(json.dumps(settings, ensure_ascii=False), "code"), *table]
