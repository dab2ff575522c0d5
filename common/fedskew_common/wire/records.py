"""Our requests, replies and weights as the records of a Flower message."""

import io
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from fedskew_common.base.schema import Schema
from fedskew_common.models.weights import Layout, Tensor, Weights

Body = TypeVar("Body", bound=Schema)


def pack(body: Schema, arrays: Mapping[str, ArrayRecord] | None = None) -> RecordDict:
    return RecordDict({"body": ConfigRecord({"json": body.model_dump_json()}), **(arrays or {})})


def body_of(message: Message, schema: type[Body]) -> Body:
    text = message.content.config_records.get("body", ConfigRecord()).get("json")
    return schema.model_validate_json(text if isinstance(text, str) else "")


def to_record(weights: Weights) -> ArrayRecord:
    arrays = {name: Array(np.asarray(array, order="C")) for name, array in weights.items()}
    return ArrayRecord(arrays)


def from_record(record: ArrayRecord, layout: Layout) -> Weights:
    """Read arrays that nobody vouches for. Raises ValueError unless they are just the layout's."""
    if set(record) != {tensor.name for tensor in layout}:
        raise ValueError("its tensors are not the model's")
    return {tensor.name: _read(record[tensor.name], tensor) for tensor in layout}


def weights_in(record: ArrayRecord) -> Weights:
    """Copies of the arrays, whatever their layout."""
    return {name: _view(array.data).copy() for name, array in record.items()}


def _read(array: Array, tensor: Tensor) -> np.ndarray:
    try:
        values = _view(array.data)
    except Exception as error:  # On a hostile header, numpy raises nearly anything.
        raise ValueError(f"{tensor.name} is not an npy array, or has the wrong shape") from error
    if (values.shape, values.dtype) != (tensor.shape, np.dtype(tensor.dtype)):
        raise ValueError(f"{tensor.name} has the wrong shape or type")
    if not np.isfinite(values).all():
        raise ValueError(f"{tensor.name} holds NaN or infinite values")
    return values


def _view(npy: bytes) -> np.ndarray:
    """Array.numpy() would allocate whatever the header asks for."""
    start = 10 + int.from_bytes(npy[8:10], "little")
    shape, fortran_order, dtype = _header(npy[:start])
    return np.frombuffer(npy, dtype, offset=start).reshape(
        shape, order="F" if fortran_order else "C"
    )


@lru_cache(1024)
def _header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Cached, since parsing one takes longer than reading a small array."""
    file = io.BytesIO(header)
    np.lib.format.read_magic(file)
    return np.lib.format.read_array_header_1_0(file)
