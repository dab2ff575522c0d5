"""Lossy codes for the change that a round of training made to a model, as one flat vector."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedskew_common.base.schema import Schema
from fedskew_common.models.weights import Layout, Tensor, Weights

Vector = NDArray[np.float32]

CHANGE = "model.change"
"""The array record that holds the code."""

_BLOCK = 256  # Values that share a scale. One large value then coarsens only its neighbours.


class EightBit(Schema):
    """Each value is rounded to one of 255 even steps between its block's extremes."""

    method: Literal["8bit"] = "8bit"

    def layout(self, size: int) -> Layout:
        return [
            Tensor(name="steps", shape=(size,), dtype="uint8"),
            Tensor(name="scales", shape=(math.ceil(size / _BLOCK),), dtype="float32"),
        ]

    def encode(self, vector: Vector) -> Weights:
        blocks = np.pad(vector, (0, -len(vector) % _BLOCK)).reshape(-1, _BLOCK)
        scales = np.maximum(np.abs(blocks).max(axis=1) / 127, np.finfo(np.float32).tiny)
        steps = np.rint(blocks / scales[:, None]).ravel()[: len(vector)] + 127
        return {"steps": steps.astype(np.uint8), "scales": scales}

    def decode(self, code: Weights, size: int) -> Vector:
        vector: Vector = (code["steps"] - np.float32(127)) * code["scales"].repeat(_BLOCK)[:size]
        return vector


class TopK(Schema):
    """Only the largest values are sent. The site adds the rest to its next change.

    That is error feedback (Stich, Cordonnier and Jaggi, NeurIPS 2018).
    """

    method: Literal["topk"] = "topk"
    share: float = Field(gt=0, le=1)

    def layout(self, size: int) -> Layout:
        return [
            Tensor(name="positions", shape=(self._count(size),), dtype="int32"),
            Tensor(name="values", shape=(self._count(size),), dtype="float32"),
        ]

    def encode(self, vector: Vector) -> Weights:
        count = self._count(len(vector))
        positions = np.sort(np.argpartition(-np.abs(vector), count - 1)[:count])
        return {"positions": positions.astype(np.int32), "values": vector[positions]}

    def decode(self, code: Weights, size: int) -> Vector:
        positions = code["positions"]
        if positions.min() < 0 or positions.max() >= size:
            raise ValueError("its change lies outside the model")
        vector = np.zeros(size, np.float32)
        vector[positions] = code["values"]
        return vector

    def _count(self, size: int) -> int:
        return max(round(self.share * size), 1)


Codec = Annotated[EightBit | TopK, Field(discriminator="method")]


class Coding:
    """One model's update under a codec. Both sides build it from what the server sent.

    Buffers go whole: a running variance that is off could be negative.
    """

    def __init__(self, codec: Codec, layout: Layout, sent: Weights) -> None:
        self._codec = codec
        self._sent = sent
        self._layout = layout
        self._coded = [
            t for t in layout if not t.buffer and t.dtype.startswith("float") and t.name in sent
        ]
        names = {tensor.name for tensor in self._coded}
        self._whole = [tensor for tensor in layout if tensor.name not in names]
        self._size = sum(sent[tensor.name].size for tensor in self._coded)

    def layouts(self) -> dict[str, Layout]:
        """The array records that stand in for "model"."""
        return {"model": self._whole, CHANGE: self._codec.layout(self._size)}

    def shrink(self, model: Weights, owed: Any = 0) -> tuple[dict[str, Weights], Vector]:
        """Those records, for the change plus what is `owed`; and the part that they leave out."""
        changes = [
            np.subtract(model[t.name], self._sent[t.name], dtype=np.float32).ravel()
            for t in self._coded
        ]
        vector = np.concatenate(changes) + owed
        code = self._codec.encode(vector)
        whole = {tensor.name: model[tensor.name] for tensor in self._whole}
        return {"model": whole, CHANGE: code}, vector - self._codec.decode(code, self._size)

    def expand(self, records: dict[str, Weights]) -> dict[str, Weights]:
        """The records with a whole "model" again. Raises ValueError on a code that is false."""
        model, start = dict(records["model"]), 0
        with np.errstate(over="ignore"):
            vector = self._codec.decode(records[CHANGE], self._size)
            for tensor in self._coded:
                sent = self._sent[tensor.name]
                change = vector[start : (start := start + sent.size)].reshape(sent.shape)
                model[tensor.name] = np.asarray(sent + change, sent.dtype)
                if not np.isfinite(model[tensor.name]).all():
                    raise ValueError(f"its change makes {tensor.name} infinite")
        others = {key: record for key, record in records.items() if key != CHANGE}
        return others | {"model": {tensor.name: model[tensor.name] for tensor in self._layout}}
