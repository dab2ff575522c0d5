"""What a strategy is: a step over serialisable state, and optionally a client half."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fedskew_common.schema import Schema
from fedskew_common.state import State
from fedskew_common.weights import Layout, Weights


@dataclass(frozen=True)
class Update:
    """One client's checked reply. Its arrays are read-only."""

    client: str
    rows: int
    steps: int
    arrays: dict[str, Weights]

    @property
    def model(self) -> Weights:
        return self.arrays["model"]


class Params(Schema):
    """A strategy's parameters, with their defaults and bounds."""


class Strategy:
    """Holds nothing that changes: a step returns a new state, so it can be repeated."""

    name: ClassVar[str]
    parameters: ClassVar[type[Params]] = Params
    hook: ClassVar[str | None] = None
    """The name of its client half, which is given the same parameters."""

    def __init__(self, params: Any, layout: Layout, clients: list[str]) -> None:
        self.params = params
        self.layout = layout
        self.clients = clients

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Params:
        return cls.parameters.parse(values, f"Parameters of {cls.name}")

    def start(self, model: Weights) -> State:
        return State({"model": model})

    def model_for(self, state: State, client: str) -> Weights:
        return state.arrays["model"]

    def send(self, state: State, client: str) -> dict[str, Weights]:
        """The array records that a client trains from."""
        return {"model": self.model_for(state, client)}

    def returns(self) -> dict[str, Layout]:
        """The array records that a client must send back."""
        return {"model": self.layout}

    def step(self, state: State, number: int, updates: Iterator[Update]) -> State:
        """Round `number`. Updates come one at a time, in name order; read them to the end."""
        raise NotImplementedError


class Mean:
    """A weighted mean that takes one model's memory, however many go into it."""

    def __init__(self) -> None:
        self.weight = 0.0
        self._sums: Weights = {}

    def add(self, weights: Weights, weight: float) -> None:
        self.weight += weight
        for name, array in weights.items():
            if name not in self._sums:
                self._sums[name] = np.zeros(array.shape, np.float64)
            self._sums[name] += np.multiply(array, weight, dtype=np.float64)

    def value(self) -> Weights:
        return {name: total / self.weight for name, total in self._sums.items()}


def average(updates: Iterable[Update], layout: Layout) -> Weights:
    """The clients' models, weighted by their training rows."""
    mean = Mean()
    for update in updates:
        mean.add(update.model, update.rows)
    return conform(mean.value(), layout)


def conform(weights: Weights, layout: Layout) -> Weights:
    """The layout's tensors, in its order and types."""
    conformed = {}
    for tensor in layout:
        array = weights[tensor.name]
        whole = not tensor.dtype.startswith("float") and array.dtype.kind == "f"
        conformed[tensor.name] = np.asarray(np.rint(array) if whole else array, tensor.dtype)
    return conformed
