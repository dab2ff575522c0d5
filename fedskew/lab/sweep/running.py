"""Runs a sweep's cells, and keeps each in a file of its own as soon as it is done."""

import itertools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fedskew.lab.partition import Manifest
from fedskew.lab.partition.folder import MANIFEST_FILE, partition
from fedskew.lab.sweep.config import Cell
from fedskew.local.federation import LocalFederation
from fedskew_client.data import Part, find_shards, read_shard, save_npz
from fedskew_common.base.errors import JobError
from fedskew_common.base.files import write_text
from fedskew_common.base.schema import Schema
from fedskew_common.task.schema import TASK_FILE, load_task


class Record(Schema):
    version: Literal[1] = 1
    cell: Cell
    niro: float
    """The split's true values, from its manifest."""
    hellinger: float
    result: dict[str, Any] | None
    error: str | None = None


def stored(out: Path, cell: Cell) -> Record | None:
    path = _path(out, cell)
    return Record.model_validate_json(path.read_bytes()) if path.exists() else None


def store(out: Path, record: Record) -> None:
    write_text(_path(out, record.cell), record.model_dump_json())


def run_here(
    cells: Sequence[Cell], sources: Mapping[str, str | Path], **federation: Any
) -> Iterator[Record]:
    """`federation` are LocalFederation's settings."""
    for shards, together in each_split(cells, sources):
        yield from run_split(shards, together, **federation)


def each_split(
    cells: Sequence[Cell], sources: Mapping[str, str | Path]
) -> Iterator[tuple[Path, list[Cell]]]:
    """A folder of shards, which lasts until the next is asked for, and the cells that run on it."""
    for (dataset, roles, split), together in itertools.groupby(
        cells, lambda c: (c.dataset, c.model_dump(include={"label", "target", "time"}), c.split)
    ):
        with tempfile.TemporaryDirectory(prefix="fedskew-") as scratch:
            shards = Path(scratch, "shards")
            partition(sources[dataset], shards, **roles, **split.model_dump())
            yield shards, list(together)


def run_split(shards: Path, cells: Sequence[Cell], **federation: Any) -> Iterator[Record]:
    """The cells share a federation."""
    for pooled, some in itertools.groupby(cells, lambda cell: cell.method == "pooled"):
        sites = _pooled(shards) if pooled else shards
        with LocalFederation(sites, preload_torch=True, **federation) as local:
            for cell in some:
                try:
                    found: dict[str, Any] = {"result": local.wait(local.submit(cell.spec).id)}
                except JobError as error:
                    found = {"error": str(error)}
                yield blank_record(cell, shards).model_copy(update=found)


def blank_record(cell: Cell, shards: Path) -> Record:
    manifest = Manifest.model_validate_json((shards / MANIFEST_FILE).read_bytes())
    return Record(cell=cell, niro=manifest.niro, hellinger=manifest.hellinger, result=None)


def _pooled(shards: Path) -> Path:
    """The same rows, with their noise, turns and wrong labels, at one client."""
    task_file, folder = shards / TASK_FILE, shards.with_name("pooled")
    task = load_task(task_file) if task_file.exists() else None
    read = [read_shard(path, task) for path in find_shards(shards).values()]

    def joined(parts: list[Part]) -> Part:
        rows = np.concatenate([part.x[np.arange(len(part))] for part in parts])
        return Part(rows, np.concatenate([part.y for part in parts]))

    train, test = joined([shard.train for shard in read]), joined([shard.test for shard in read])
    folder.mkdir()
    save_npz(replace(read[0], train=train, test=test), folder / "pooled.npz")
    if task:
        (folder / TASK_FILE).write_bytes(task_file.read_bytes())
    return folder


def _path(out: Path, cell: Cell) -> Path:
    return out / "cells" / f"{cell.key}.json"
