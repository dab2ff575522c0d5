"""Our requests, replies and weights as the records of a Flower message."""

import io
import math
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from fedskew_common.messages import REQUESTS, Request
from fedskew_common.schema import Schema
from fedskew_common.weights import Layout, Tensor, Weights

Body = TypeVar("Body", bound=Schema)


def pack(body: Schema, arrays: Mapping[str, ArrayRecord] | None = None) -> RecordDict:
    return RecordDict({"body": ConfigRecord({"json": body.model_dump_json()}), **(arrays or {})})


def body_of(message: Message, schema: type[Body]) -> Body:
    text = message.content.config_records.get("body", ConfigRecord()).get("json")
    return schema.model_validate_json(text if isinstance(text, str) else "")


def request_of(message: Message) -> Request:
    return body_of(message, REQUESTS[message.metadata.message_type])


def to_record(weights: Weights) -> ArrayRecord:
    arrays = {name: Array(np.asarray(array, order="C")) for name, array in weights.items()}
    return ArrayRecord(arrays)


def from_record(record: ArrayRecord, layout: Layout) -> Weights:
    """Read arrays that nobody vouches for. Raises ValueError unless they are just the layout's."""
    if set(record) != {tensor.name for tensor in layout}:
        raise ValueError("its tensors are not the model's")
    return {tensor.name: _read(record[tensor.name], tensor) for tensor in layout}


def _read(array: Array, tensor: Tensor) -> np.ndarray:
    # Array.numpy() would allocate whatever the npy header asks for.
    file = io.BytesIO(array.data)
    try:
        np.lib.format.read_magic(file)
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    except Exception as error:  # numpy's header parser raises nearly anything.
        raise ValueError(f"{tensor.name} is not an npy array") from error
    size = math.prod(tensor.shape) * dtype.itemsize
    found = (shape, dtype, fortran_order, len(array.data) - file.tell())
    if found != (tensor.shape, np.dtype(tensor.dtype), False, size):
        raise ValueError(f"{tensor.name} has the wrong shape or type")
    values: np.ndarray = np.frombuffer(array.data, dtype, offset=file.tell()).reshape(shape)
    if not np.isfinite(values).all():
        raise ValueError(f"{tensor.name} holds NaN or infinite values")
    return values
