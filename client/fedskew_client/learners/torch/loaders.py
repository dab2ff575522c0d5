"""A shard read by the site's own loader: a function from a path to torch Datasets."""

import hashlib
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, IterableDataset, Subset

from fedskew_client.data import Part, Rows, Shard
from fedskew_client.data.contents import Contents, number_groups
from fedskew_client.data.limits import MAX_ARRAY_BYTES, MAX_ROWS, require_at_most
from fedskew_common.base.errors import ShardError, TaskMismatch
from fedskew_common.base.plugins import PluginError, find_plugins, load_plugin
from fedskew_common.base.text import listed
from fedskew_common.stats.arrays import Integers
from fedskew_common.task.schema import Task

_UNFIT = "its loader does not give what fedskew needs; see its log"


@dataclass(frozen=True)
class DatasetRows:
    """Asks the Dataset for each batch, so that it can stream and augment."""

    dataset: Any
    positions: Integers
    sha256: bytes = b""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, positions: Integers, /) -> NDArray[Any]:
        return np.stack([_row(self.dataset[int(at)]) for at in self.positions[positions]])

    def subset(self, positions: Integers) -> "DatasetRows":
        return replace(self, positions=self.positions[positions])

    def digest(self) -> bytes:
        return self.sha256


def load_shard(path: Path, task: Task) -> Shard:
    """Goes through the Datasets once, for their labels and to check every item."""
    with _loading(path, task) as datasets:
        parts = [_part(dataset, task, path) for dataset in datasets]
    groups = [part.groups for part in parts if part.groups is not None]
    if groups:
        if [len(ids) for ids in groups] != [len(part) for part in parts]:
            raise ShardError(f"{path}: only some items have a group. Give each one.", _UNFIT)
        numbered = zip(parts, number_groups(*groups), strict=True)
        parts = [replace(part, groups=numbers) for part, numbers in numbered]
    return Contents(task, parts).shard(path)


def load_inputs(path: Path, task: Task) -> tuple[Rows, list[str]]:
    """Rows to predict for, by position: of two Datasets, the test part's. Labels are not read."""
    with _loading(path, task) as datasets:
        dataset = datasets[-1]
        for at in range(len(dataset)):
            _checked_row(dataset[at], task, f"{path}, item {at}")
        return _rows(dataset, task, path), [str(at) for at in range(len(dataset))]


@contextmanager
def _loading(path: Path, task: Task) -> Iterator[list[Any]]:
    name = task.reading.loader
    try:
        # So that a loader's random_split holds out the same rows every time.
        with torch.random.fork_rng(devices=[]):
            load = _find(name or "")
            torch.manual_seed(0)
            yield _datasets(load(path), f"The loader {name!r}")
    except ShardError:
        raise
    except PluginError as error:
        raise ShardError(str(error), "its loader cannot be imported; see its log") from error
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        raise ShardError(
            f"The loader {name!r} failed on {path}: {type(error).__name__}: {error}"
            f" ({where.filename}, line {where.lineno}). Mend the loader or the data.",
            "its loader failed; see its log",
        ) from error


def _find(name: str) -> Any:
    registered = find_plugins("loaders")
    if name not in registered:
        raise ShardError(
            f"The task names the loader {name!r}, which is not registered here (these are:"
            f" {listed(registered) or 'none'}). Install its package, or set"
            f" FEDSKEW_LOADERS={name}=MODULE:FUNCTION.",
            "it lacks the loader that its task names",
        )
    return load_plugin(registered[name])


def _datasets(given: Any, who: str) -> list[Any]:
    datasets = list(given) if isinstance(given, tuple) else [given]
    if not 1 <= len(datasets) <= 2:
        raise ShardError(f"{who} must return one Dataset, or (train, test).", _UNFIT)
    for dataset in datasets:
        if isinstance(dataset, DataLoader):
            raise ShardError(
                f"{who} returns a DataLoader. Return its `.dataset`: the job sets the batch size.",
                _UNFIT,
            )
        indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if isinstance(dataset, IterableDataset) or not indexed:
            raise ShardError(
                f"{who} returns a {type(dataset).__name__}. It must return Datasets that have a"
                " length and can be indexed.",
                _UNFIT,
            )
        if not len(dataset):
            raise ShardError(f"{who} returns an empty Dataset. Check the path.", _UNFIT)
        require_at_most(len(dataset), MAX_ROWS, "rows", who)
    return datasets


def _part(dataset: Any, task: Task, path: Path) -> Part:
    digest, y, groups = hashlib.sha256(), [], []
    for at in range(len(dataset)):
        item, where = dataset[at], f"{path}, item {at}"
        digest.update(_checked_row(item, task, where).tobytes())
        y.append(item[1])
        groups += [str(np.asarray(group).item()) for group in item[2:]]
    labels = task.labels.from_items(y, _class_names(dataset), lambda at: f"{path}, item {at}")
    rows = _rows(dataset, task, path, digest.digest())
    return Part(rows, labels, np.array(groups) if groups else None)


def _class_names(dataset: Any) -> list[str]:
    """torchvision's Datasets number only the classes that they find, and name them here."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return [str(name) for name in getattr(dataset, "classes", [])]


def _rows(dataset: Any, task: Task, path: Path, sha256: bytes = b"") -> Rows:
    everything = np.arange(len(dataset))
    rows = DatasetRows(dataset, everything, sha256)
    if task.kind != "table":
        return rows
    # Scaling needs a table's column sums, so it is read whole.
    require_at_most(4 * len(rows) * task.input_shape[0], MAX_ARRAY_BYTES, "bytes", path)
    return rows[everything].astype(np.float32)


def _checked_row(item: Any, task: Task, where: str) -> NDArray[Any]:
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise ShardError(
            f"{where} is a {type(item).__name__}. Items are (x, label) or (x, label, group).",
            _UNFIT,
        )
    if not isinstance(item[0], torch.Tensor | np.ndarray):
        raise ShardError(
            f"{where}: x is a {type(item[0]).__name__}. Make it a tensor, as ToTensor() does.",
            _UNFIT,
        )
    row = _row(item)
    if row.shape != task.input_shape:
        raise TaskMismatch(
            f"{where}: x has shape {row.shape}, but the task's is {task.input_shape}. Change the"
            " loader, or every site's task.",
            "its shard does not have the task's shape",
        )
    if task.kind == "image" and not (row.dtype.kind == "f" and 0 <= row.min() <= row.max() <= 1):
        raise TaskMismatch(
            f"{where}: an image task's pixels are floats from 0 to 1, as ToTensor() gives. For"
            ' other values, give the task kind = "tensor" and a shape.',
            "its loader's pixels are not from 0 to 1",
        )
    if (np.isinf(row) if task.kind == "table" else ~np.isfinite(row)).any():
        raise ShardError(f"{where}: x has a value that is not finite. Replace it.", _UNFIT)
    return row


def _row(item: Any) -> NDArray[Any]:
    """Whole numbers stay whole, as token ids must; and never uint8, which means NHWC pixels."""
    row = torch.as_tensor(item[0]).detach().cpu()
    return (row.float() if row.is_floating_point() else row.long()).numpy()
