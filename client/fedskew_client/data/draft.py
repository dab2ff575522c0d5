"""Drafting one task from samples of several sites' data."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedskew_client.data.paths import format_of
from fedskew_client.data.read import read_contents, readable
from fedskew_common.base.errors import InputError, ShardError
from fedskew_common.task.schema import MISSING, TASK_FILE, Reading, Task, load_task


def draft_task(
    paths: Sequence[Path],
    label: str | None = None,
    group: str | None = None,
    *,
    ignore: Sequence[str] = (),
    categories: Sequence[str] = (),
    aliases: Mapping[str, Sequence[str]] | None = None,
    missing: Sequence[str] = (),
    reading: Reading | None = None,
) -> tuple[Task, list[str]]:
    """A task that covers every sample, and warnings about it.

    `categories` names columns whose numbers are codes. `aliases` gathers labels into classes.
    `missing` adds to the usual marks of a missing value.
    """
    forms = {format_of(path) for path in paths}
    if forms == {"table"}:
        from fedskew_client.data.columns import Choices, draft_table

        marks = [*MISSING, *missing]
        choices = Choices(label, group, ignore, categories, aliases or {}, marks)
        return draft_table(paths, choices, reading or Reading())
    if len(forms) != 1 or forms == {"image"}:
        raise InputError(
            "The samples must be all tables, all npz files, or all folders of class folders. "
            "Sites with different formats need a task file: draft it from those of one kind."
        )
    if label or ignore or categories or missing or (forms == {"npz"} and (group or aliases)):
        raise InputError(f"{paths[0]} is not a table, so it has no columns to name.")
    if forms == {"npz"}:
        tasks = [read_contents(path, None).task for path in paths]
        return max(tasks, key=lambda task: len(task.classes)), []
    from fedskew_client.data.folders import draft_images

    with readable(paths[0].parent):
        return draft_images(paths, group, aliases or {})


def federation_task(paths: Sequence[Path], label: str | None) -> tuple[Task | None, list[str]]:
    """The task for a folder's shards: its task.toml, or else a draft. npz files need none."""
    file = paths[0].parent / TASK_FILE
    if file.exists():
        task = load_task(file)
        if label and label.strip().casefold() != (task.label or "").casefold():
            raise InputError(f"--label is {label!r}, but {file} has another. Leave --label out.")
        return task, []
    samples = [path for path in paths if path.suffix.lower() != ".npz"]
    if not samples:
        return None, []
    try:
        return draft_task(samples, label)
    except ShardError:
        # One broken shard must not stop the rest. Its client will say what is wrong with it.
        sound = [path for path in samples if _can_draft(path, label)]
        if len(sound) in (0, len(samples)):
            raise
        return draft_task(sound, label)


def _can_draft(path: Path, label: str | None) -> bool:
    try:
        draft_task([path], label)
    except ShardError:
        return False
    return True
