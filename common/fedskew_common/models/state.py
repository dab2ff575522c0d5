"""Serialisable state: what a strategy steps over, and what a checkpoint holds."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedskew_common.base.errors import InputError
from fedskew_common.models.weights import Weights, load_arrays, save_arrays

VERSION = 1


@dataclass(frozen=True)
class State:
    arrays: dict[str, Weights] = field(default_factory=dict)
    """Named sets of arrays, such as "model" and "momentum"."""
    data: dict[str, Any] = field(default_factory=dict)
    """Anything that JSON can hold."""

    def save(self, path: Path) -> None:
        # safetensors is flat and sorts its keys, so the header keeps the nesting and the order.
        names = {name: list(weights) for name, weights in self.arrays.items()}
        flat = {
            f"{number}/{key}": array
            for number, weights in enumerate(self.arrays.values())
            for key, array in weights.items()
        }
        save_arrays(path, flat, json.dumps({"version": VERSION, "names": names, "data": self.data}))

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
