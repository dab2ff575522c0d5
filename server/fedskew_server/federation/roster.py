"""The start of every job: who takes part, on what task, with what model."""

import math
from collections import Counter
from typing import Any

from fedskew_common import __version__
from fedskew_common.base.errors import JobError
from fedskew_common.base.schema import Schema
from fedskew_common.models.state import State
from fedskew_common.models.weights import MAX_MODEL_BYTES, Layout, ModelCard, layout_bytes
from fedskew_common.queries.messages import Describe, Description, Evaluate, Setup, Train, Trained
from fedskew_common.results import Member
from fedskew_common.stats.scaling import Scaling
from fedskew_common.task.schema import Task
from fedskew_common.task.scores import Scores
from fedskew_server.federation.federation import Call, Federation, list_reasons


class Site(Member):
    test_groups: float
    concentration: float | None

    def check_trained(self, request: Train, trained: Trained) -> None:
        _check_rows(trained.rows, self.train_rows, request.holdout)
        # A lone last row joins the batch before it, so an epoch can be a step short.
        slack = math.ceil(trained.rows / request.local.batch_size) * bool(request.local.min_steps)
        if trained.steps > request.local.steps(trained.rows) + slack:
            raise ValueError(f"it claims {trained.steps} steps, more than were asked for")

    def check_scores(self, request: Evaluate, scores: Scores) -> None:
        if request.part == "test":
            _check_rows(scores.rows, self.test_rows, False)
        else:
            _check_rows(scores.rows, self.train_rows, request.holdout)


def _check_rows(claimed: int, described: int, some_of_them: bool) -> None:
    if claimed > described or (claimed < described and not some_of_them):
        raise ValueError(f"it claims {claimed} rows, but had {described} as the job began")


class Roster(Schema):
    """Fixed for the whole job, and part of every checkpoint."""

    sites: dict[str, Site]
    setup: Setup
    task: Task
    layout: Layout
    versions: dict[str, str]
    warnings: list[str]

    def card(self) -> ModelCard:
        return ModelCard(model=self.setup.model, task=self.task, scaling=self.setup.scaling)

    def members(self) -> dict[str, dict[str, Any]]:
        fields = set(Member.model_fields)
        return {name: site.model_dump(include=fields) for name, site in self.sites.items()}

    def checkpoint(self, state: State, federation: Federation) -> State:
        job = {"roster": self.model_dump(mode="json"), "missing": dict(federation.missing)}
        return State(state.arrays, state.data | job)

    def result_fields(self, job: str, federation: Federation) -> dict[str, Any]:
        """What every job's result holds."""
        return {
            "job": job,
            "model": self.setup.model,
            "clients": self.members(),
            "missing": sorted(federation.missing),
            "missing_reasons": dict(sorted(federation.missing.items())),
            "warnings": self.warnings,
            "versions": self.versions,
        }


def rejoin(federation: Federation, checkpoint: State) -> Roster:
    """The roster of a job that goes on, whoever is connected now."""
    federation.missing = dict(checkpoint.data["missing"])
    return Roster.model_validate(checkpoint.data["roster"])


def enrol(federation: Federation, setup: Setup, least: int) -> Roster:
    """Ask every client to describe itself. The majority's task and layout bind."""
    names = federation.gather(least)
    described = federation.insist(lambda: _describe(federation, names, setup))
    warnings = []
    counts = Counter(len(d.task.classes) for d in described.values() if d.task.numbered)
    if len(counts) > 1:
        # Sites that know classes by number only may each lack the last ones.
        setup = setup.model_copy(update={"classes": max(counts)})
        described = federation.insist(lambda: _describe(federation, list(described), setup))
        if counts[max(counts)] == 1:
            warnings.append(f"Only one client holds class {max(counts) - 1}. Is that intended?")
    shapes = {name: (d.task, d.model, d.layout) for name, d in described.items()}
    task, model, layout = _commonest(list(shapes.values()))
    for name, shape in shapes.items():
        if shape != (task, model, layout):
            federation.leave_out(name, _difference(described.pop(name).task, task))
    least = max(least, federation.quorum_of(len(names)))
    if len(described) < least:
        raise JobError(
            f"Only {len(described)} of {len(names)} clients can take part, and {least} must"
            f" ({list_reasons(federation.missing)})."
        )
    sums = [d.column_sums for d in described.values() if d.column_sums]
    scaling = Scaling.pooled(sums) if sums else None
    versions = _commonest([d.versions for d in described.values()])
    if others := [
        name for name, d in described.items() if d.versions.get("fedskew") != __version__
    ]:
        warnings.append(
            f"{len(others)} clients, such as {others[0]}, do not run the server's fedskew"
            f" {__version__}. Results may differ between versions."
        )
    return Roster(
        sites={name: Site.model_validate(d, from_attributes=True) for name, d in described.items()},
        setup=setup.model_copy(update={"model": model, "scaling": scaling}),
        task=task,
        layout=layout,
        versions=versions | {"fedskew": __version__},
        warnings=warnings,
    )


def _describe(federation: Federation, names: list[str], setup: Setup) -> dict[str, Description]:
    call = Call(Describe(setup=setup), check=_check_description)
    described: dict[str, Description] = {}
    for answer in federation.ask(dict.fromkeys(names, call)):
        # Equal tasks and layouts are kept once, however many clients send them.
        first = next(iter(described.values()), answer.body)
        same = {
            k: getattr(first, k)
            for k in ("task", "layout")
            if getattr(first, k) == getattr(answer.body, k)
        }
        described[answer.client] = answer.body.model_copy(update=same)
    return described


def _check_description(description: Description) -> None:
    if layout_bytes(description.layout) > MAX_MODEL_BYTES:
        raise ValueError(f"its model is over the limit of {MAX_MODEL_BYTES >> 20} MB")
    if description.test_groups > description.test_rows:
        raise ValueError("it claims more groups than rows")
    sums = description.column_sums
    if sums and len(sums.count) != description.task.numeric_features:
        raise ValueError("its column sums do not fit its task")
    if sums and max(sums.count, default=0) > description.train_rows:
        raise ValueError("its column sums count more rows than it has")


def _commonest(values: list[Any]) -> Any:
    """The earliest wins a tie."""
    return values[Counter(map(values.index, values)).most_common(1)[0][0]]


def _difference(task: Task, majority: Task) -> str:
    parts = [key for key in Task.model_fields if getattr(task, key) != getattr(majority, key)]
    if not parts:
        return "its model differs from the other clients'; install the same version of it"
    return (
        f"its task differs from the other clients' in {', '.join(parts)}; give every site one task"
        " file, from `fedskew task`"
    )
