"""Data sets to partition: named ones, folders of idx files, and anything that is a shard."""

import gzip
import os
import socket
import sys
import zlib
from contextlib import redirect_stdout
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from fedskew_client.data import Shard
from fedskew_client.data.arrays import Arrays, array_contents
from fedskew_client.data.contents import Contents
from fedskew_client.data.draft import npz_target
from fedskew_client.data.paths import format_of
from fedskew_client.data.read import read_contents
from fedskew_common.base.errors import FedskewError, InputError
from fedskew_common.task.schema import Task

_TORCHVISION = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}
NAMES = ["digits", *_TORCHVISION]
_IDX_FILES = {
    "x_train": "train-images",
    "y_train": "train-labels",
    "x_test": "t10k-images",
    "y_test": "t10k-labels",
}
_STALL_SECONDS = 30
_LOCK_SECONDS = 3600


def load_source(source: str | Path, task: Task | None = None) -> Shard:
    """A whole data set, with its official test part or else a held-out quarter."""
    return source_contents(source, task).shard(source)


def source_contents(
    source: str | Path, task: Task | None, by: str | None = None, target: str | None = None
) -> Contents:
    path = Path(source)
    if source in NAMES:
        arrays = _digits() if source == "digits" else _download(str(source))
    elif not path.exists():
        raise InputError(f"{source} is neither a path nor a known data set ({', '.join(NAMES)}).")
    elif is_idx_folder(path):
        arrays = {name: _read_idx(path, stem) for name, stem in _IDX_FILES.items()}
    else:
        if not (task or target) and format_of(path) == "npz":
            target = npz_target([path])
        return read_contents(path, task, by, target)
    return array_contents(arrays, task, source, by, target)


def is_idx_folder(path: Path) -> bool:
    return path.is_dir() and any(path.glob("*-ubyte*"))


def cache_folder() -> Path:
    return Path(os.environ.get("FEDSKEW_CACHE") or Path.home() / ".cache" / "fedskew")


def _digits() -> Arrays:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return {"x": (digits.images * 255 / 16).round().astype(np.uint8), "y": digits.target}


def _download(name: str) -> Arrays:
    from torchvision import datasets

    cache, load = cache_folder(), getattr(datasets, _TORCHVISION[name])
    cache.mkdir(parents=True, exist_ok=True)
    # torchvision sets no timeout, and prints its progress where --json goes.
    patience = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_STALL_SECONDS)
    try:
        with FileLock(cache / f"{name}.lock", timeout=_LOCK_SECONDS), redirect_stdout(sys.stderr):
            _drop_cut_files(cache / _TORCHVISION[name] / "raw")
            train, test = (load(str(cache), train=part, download=True) for part in (True, False))
    except (OSError, RuntimeError, EOFError, HTTPException) as error:
        raise FedskewError(
            f"{name} could not be downloaded: {' '.join(str(error).split())}\n"
            "Without a network, use `digits`; or name a folder of idx files, an npz file or an "
            f"image folder; or copy torchvision's download from another machine into {cache}."
        ) from None
    finally:
        socket.setdefaulttimeout(patience)
    return {
        "x_train": np.asarray(train.data),
        "y_train": np.asarray(train.targets),
        "x_test": np.asarray(test.data),
        "y_test": np.asarray(test.targets),
        "classes": np.array(range(10) if name == "mnist" else train.classes, dtype=str),
    }


def _drop_cut_files(folder: Path) -> None:
    """torchvision checks what it downloads, but takes any unpacked idx file to be whole."""
    for path in folder.glob("*-ubyte"):
        try:
            _idx_array(path)
        except InputError:
            path.unlink()


def _read_idx(folder: Path, stem: str) -> NDArray[Any]:
    found = sorted(path for path in folder.glob(f"*{stem}*-ubyte*") if path.is_file())
    if not found:
        raise InputError(f"{folder} has idx files, but no {stem}-idx*-ubyte. It needs all four.")
    return _idx_array(found[0])


def _idx_array(path: Path) -> NDArray[Any]:
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if raw[:3] != b"\0\0\x08":
            raise ValueError("it does not start as one of bytes does")
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (ValueError, IndexError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is not a whole idx file ({error}). Fetch it again.") from None
