"""Runs Flower's own strategy classes as a step over serialisable state."""

import copy
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from fedskew_common.base.errors import JobError
from fedskew_common.models.state import State
from fedskew_common.models.weights import Layout, Weights
from fedskew_common.wire.flower_internals import allow_messages
from fedskew_common.wire.records import to_record
from fedskew_server.grid.memory import MemoryGrid
from fedskew_server.strategies.base import Strategy, Update, average, conform, parameters_of

_ARRAYS = np.ndarray | np.generic
# Copies, since a step that is repeated must find its state as it was.
_REBUILD: dict[str, Callable[[Weights], Any]] = {
    "array": lambda saved: saved["0"].copy(),
    "record": to_record,
    "list": lambda saved: [array.copy() for array in saved.values()],
    "dict": copy.deepcopy,
}

logging.getLogger("flwr").setLevel(logging.WARNING)


class FlowerStrategy(Strategy):
    """Flower does the arithmetic. Sampling, waiting and saving stay with the loop."""

    averages: ClassVar[bool] = True
    """It starts from the weighted mean, so it gets that as one reply, and never steps buffers."""

    def build(self) -> FedAvg:
        raise NotImplementedError

    def start(self, model: Weights) -> State:
        if not self.averages:
            self.require_room_for_all()
        return super().start(model)

    def step(self, state: State, number: int, updates: Iterator[Update]) -> State:
        allow_messages()
        stepped = parameters_of(self.layout) if self.averages else self.layout
        mean = average(updates, self.layout) if self.averages else {}
        models: Iterable[tuple[Weights, int]] = (
            [(mean, 1)] if self.averages else ((update.model, update.rows) for update in updates)
        )
        replies = [_reply(conform(model, stepped), rows) for model, rows in models]
        flower = self._restored(state, number, stepped)
        record, _ = flower.aggregate_train(number, replies)
        if record is None:
            raise JobError(f"{self.name} gave no model in round {number}.")
        model = conform(mean | {name: array.numpy() for name, array in record.items()}, self.layout)
        remembered = _remembered(flower)
        return State({"model": model, **remembered.arrays}, remembered.data)

    def _restored(self, state: State, number: int, stepped: Layout) -> FedAvg:
        flower = self.build()
        vars(flower).update(state.data.get("numbers", {}))
        for name, form in state.data.get("forms", {}).items():
            setattr(flower, name, _REBUILD[form](state.arrays[f"flower.{name}"]))
        # This only shows it the current model: with a fraction of 0 it samples no one.
        flower.fraction_train = 0.0
        current = to_record(conform(state.arrays["model"], stepped))
        flower.configure_train(number, current, ConfigRecord(), MemoryGrid([]))
        return flower


def _reply(model: Weights, rows: int) -> Message:
    metrics = MetricRecord({"num-examples": rows})
    return Message(RecordDict({"arrays": to_record(model), "metrics": metrics}), 1, "train")


def _remembered(flower: FedAvg) -> State:
    """Its attributes that are numbers or arrays, such as m_t, v_t and momentum_vector."""
    arrays, forms, numbers = {}, {}, {}
    for name, value in vars(flower).items():
        if isinstance(value, int | float):
            numbers[name] = value
        elif name != "current_arrays" and (found := _as_weights(value)):
            forms[name], arrays[f"flower.{name}"] = found
    return State(arrays, {"forms": forms, "numbers": numbers})


def _as_weights(value: Any) -> tuple[str, Weights] | None:
    match value:
        case np.ndarray():
            return "array", {"0": value}
        case ArrayRecord():
            return "record", {name: array.numpy() for name, array in value.items()}
        case list() if value and all(isinstance(item, _ARRAYS) for item in value):
            return "list", {str(position): item for position, item in enumerate(value)}
        case dict() if value and all(isinstance(item, _ARRAYS) for item in value.values()):
            return "dict", value
    return None
