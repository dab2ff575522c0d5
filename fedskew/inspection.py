"""Showing a site how its shard is read, and what its client would say about it."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from fedskew_client.data import Shard, draft_task
from fedskew_client.guard.policy import Policy, load_policy, minimised
from fedskew_client.refusal import Refusal
from fedskew_client.site import Site
from fedskew_common.base.errors import InputError
from fedskew_common.base.schema import Schema
from fedskew_common.queries.messages import Describe, Description, Setup
from fedskew_common.task.schema import Task, load_task

_SHOWN = 40


class ClassRows(Schema):
    train: int
    test: int


class Inspection(Schema):
    sha256: str
    classes: dict[str, ClassRows]
    groups: int | None
    columns: dict[str, str]
    """What each column was read as."""
    missing: dict[str, int]
    warnings: list[str]
    leaves: Description
    """The client's reply as a job starts. Everything else here stays at the site."""


def inspect(
    data: Path,
    task_file: Path | None,
    label: str | None,
    model: str,
    policy_file: Path | None = None,
) -> Inspection:
    policy = load_policy(policy_file) if policy_file else Policy()
    if task_file and label:
        raise InputError("The task names the label. Leave --label out.")
    task, warnings = draft_task([data], label) if label else (None, [])
    task = load_task(task_file) if task_file else task
    with tempfile.TemporaryDirectory() as state:
        site = Site("site", data, task, torch.device("cpu"), Path(state))
        shard = site.shard
        setup = Setup.parse({"job": "measure", "model": model}, "inspect")
        leaves = site.describe(Describe(setup=setup))
    try:
        leaves = minimised(policy, leaves)
    except Refusal as refusal:
        raise InputError(f"This site would refuse every job: {refusal}.") from None
    names = shard.task.classes
    train, test = (np.bincount(part.y, minlength=len(names)) for part in (shard.train, shard.test))
    groups = [part.groups for part in (shard.train, shard.test) if part.groups is not None]
    return Inspection(
        sha256=shard.sha256,
        classes={name: ClassRows(train=train[at], test=test[at]) for at, name in enumerate(names)},
        groups=len(np.unique(np.concatenate(groups))) if groups else None,
        columns=dict(_columns(shard)),
        missing=shard.missing,
        warnings=list(dict.fromkeys(warnings + shard.warnings)),
        leaves=leaves,
    )


def lines(report: Inspection) -> Iterator[str]:
    leaves, task = report.leaves, report.leaves.task
    grouped = f", in {report.groups:,} groups" if report.groups else ""
    yield "As read (this stays here)"
    yield f"  {leaves.train_rows:,} training and {leaves.test_rows:,} test rows{grouped}"
    if task.kind == "image":
        yield f"  Images of {' x '.join(map(str, task.input_shape))} (channels, height, width)"
    yield "\n  Classes"
    yield from _aligned(
        {k: f"{n.train:,} train, {n.test:,} test" for k, n in report.classes.items()}
    )
    if report.columns:
        yield "\n  Columns"
        gaps = {name: f"; {count:,} missing" for name, count in report.missing.items()}
        yield from _aligned({k: read + gaps.get(k, "") for k, read in report.columns.items()})
    yield "\nWhat leaves as a job starts (--json shows it in full)"
    said = {name: str(value) for name, value in leaves if value is not None}
    said |= {
        "name": "the one in this site's kit",
        "device": "the one that the client uses",
        "versions": ", ".join(f"{name} {number}" for name, number in leaves.versions.items()),
        "task": _task_in_words(task),
        "layout": f"names and shapes of the model's {len(leaves.layout)} arrays",
    }
    if leaves.column_sums:
        said["column_sums"] = f"what scaling needs, for {task.numeric_features} numeric columns"
    if leaves.concentration is not None:
        said["concentration"] = f"{leaves.concentration:.4f} (0 is even labels, 1 a single class)"
    yield from _aligned(said)
    yield "\nDuring a job, scores, timings and model weights leave too. Rows never do."


def _task_in_words(task: Task) -> str:
    rows = {"image": "image size", "table": "columns and categories", "tensor": "rows' shape"}
    return f"the names of the classes, and the {rows[task.kind]}"


def _columns(shard: Shard) -> Iterator[tuple[str, str]]:
    parts = [part.x for part in (shard.train, shard.test) if isinstance(part.x, np.ndarray)]
    at = 0
    for column in shard.task.columns:
        if column.type == "category":
            yield column.name, f"one of {', '.join(column.categories)}"
            continue
        values = np.concatenate([x[:, at] for x in parts])
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        yield column.name, "number" if math.isnan(low) else f"number from {low:g} to {high:g}"
        at += 1


def _aligned(rows: dict[str, str]) -> Iterator[str]:
    shown = dict(list(rows.items())[:_SHOWN])
    width = max(map(len, shown))
    for name, text in shown.items():
        yield f"    {name:{width}}  {text}"
    if len(rows) > _SHOWN:
        yield f"    and {len(rows) - _SHOWN:,} more"
