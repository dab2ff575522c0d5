"""Serialisable state: what a strategy steps over, and what a checkpoint holds."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedskew_common.base.errors import InputError
from fedskew_common.base.schema import Schema
from fedskew_common.models.weights import Weights, load_arrays, save_arrays

VERSION = 1


@dataclass(frozen=True)
class Log:
    """The first `length` entries of a list that only grows, so that a store writes each once."""

    name: str
    """Unique within a job."""
    entries: Sequence[Schema]
    length: int

    def since(self, start: int) -> list[dict[str, Any]]:
        return [entry.model_dump(mode="json") for entry in self.entries[start : self.length]]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.since(0))


@dataclass(frozen=True)
class State:
    arrays: dict[str, Weights] = field(default_factory=dict)
    """Named sets of arrays, such as "model" and "momentum"."""
    data: dict[str, Any] = field(default_factory=dict)
    """Anything that JSON can hold. A Log in it is loaded as a list."""

    def save(self, path: Path) -> None:
        # safetensors is flat and sorts its keys, so the header keeps the nesting and the order.
        names = {name: list(weights) for name, weights in self.arrays.items()}
        flat = {
            f"{number}/{key}": array
            for number, weights in enumerate(self.arrays.values())
            for key, array in weights.items()
        }
        header = {"version": VERSION, "names": names, "data": self.data}
        save_arrays(path, flat, json.dumps(header, default=list))

    @classmethod
    def load(cls, path: Path) -> "State":
        flat, note = load_arrays(path)
        header = json.loads(note or "{}")
        if header.get("version") != VERSION:
            raise InputError(f"{path.name} was not written by this version. Upgrade fedskew.")
        arrays = {
            name: {key: flat[f"{number}/{key}"] for key in keys}
            for number, (name, keys) in enumerate(header["names"].items())
        }
        return cls(arrays, header["data"])
