"""Runs Flower's own strategy classes as a step over serialisable state."""

import logging
from collections.abc import Iterable, Iterator
from typing import ClassVar

from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from fedskew_common.errors import JobError
from fedskew_common.flower_internals import allow_messages
from fedskew_common.records import to_record
from fedskew_common.state import State
from fedskew_common.weights import Layout, Weights, layout_bytes
from fedskew_server.memory import MemoryGrid
from fedskew_server.strategies.base import Strategy, Update, average, conform

MAX_HELD_BYTES = 4 * 2**30

_MOMENTS = ("m_t", "v_t", "momentum_vector")

logging.getLogger("flwr").setLevel(logging.WARNING)


class FlowerStrategy(Strategy):
    """Flower does the arithmetic. Sampling, waiting and saving stay with the loop."""

    averages: ClassVar[bool] = True
    """It starts from the weighted mean, so it gets that as one reply, and never steps buffers."""

    def build(self) -> FedAvg:
        raise NotImplementedError

    def start(self, model: Weights) -> State:
        held = len(self.clients) * layout_bytes(self.layout)
        if not self.averages and held > MAX_HELD_BYTES:
            raise JobError(
                f"{self.name} holds every client's model at once: {held / 2**30:.1f} GB here, and"
                f" the limit is {MAX_HELD_BYTES >> 30} GB. Use an averaging strategy."
            )
        return super().start(model)

    def step(self, state: State, number: int, updates: Iterator[Update]) -> State:
        allow_messages()
        stepped = [tensor for tensor in self.layout if not (self.averages and tensor.buffer)]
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
        return State({"model": model, **_moments(flower, stepped)})

    def _restored(self, state: State, number: int, stepped: Layout) -> FedAvg:
        flower = self.build()
        for name in _MOMENTS:
            if moment := state.arrays.get(name):
                setattr(
                    flower, name, list(moment.values()) if name == "momentum_vector" else moment
                )
        # This only shows it the current model: with a fraction of 0 it samples no one.
        flower.fraction_train = 0.0
        current = to_record(conform(state.arrays["model"], stepped))
        flower.configure_train(number, current, ConfigRecord(), MemoryGrid([]))
        return flower


def _reply(model: Weights, rows: int) -> Message:
    metrics = MetricRecord({"num-examples": rows})
    return Message(RecordDict({"arrays": to_record(model), "metrics": metrics}), 1, "train")


def _moments(flower: FedAvg, stepped: Layout) -> dict[str, Weights]:
    moments = {}
    for name in _MOMENTS:
        moment = getattr(flower, name, None)
        if isinstance(moment, list):
            moment = {tensor.name: array for tensor, array in zip(stepped, moment, strict=True)}
        if moment:
            moments[name] = moment
    return moments
