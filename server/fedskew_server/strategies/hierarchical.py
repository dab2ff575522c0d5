from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from pydantic import Field

from fedskew_common.models.state import State
from fedskew_common.models.weights import Weights
from fedskew_server.strategies.base import StrategyParams, Update, parameters_of
from fedskew_server.strategies.clustered import Grouped, grouped


class WarmupParams(StrategyParams):
    warmup: int = Field(3, ge=1, le=10_000)
    """The round whose updates are compared. Those before it are FedAvg's."""


class HierarchicalParams(WarmupParams):
    distance: float = Field(1.0, gt=0, le=2)
    """Groups stay apart beyond this mean cosine distance. At 1, their updates oppose each other."""


class Hierarchical(Grouped):
    """Groups clients by the similarity of their updates (Briggs, Fan and Andras, IJCNN 2020).

    It groups them once. Too early, all updates still point the same way; too late, all differ.
    """

    name = "hierarchical"
    parameters: ClassVar[type[StrategyParams]] = HierarchicalParams

    def start(self, model: Weights) -> State:
        self.require_room_for_all()
        return grouped([[]], model)

    def cut(self) -> tuple[float, str]:
        """Where the tree of clients is cut, in scipy's terms."""
        return self.params.distance, "distance"

    def step(self, state: State, number: int, updates: Iterator[Update]) -> State:
        if number != self.params.warmup:
            return super().step(state, number, updates)
        held, (model,) = list(updates), state.arrays.values()
        labels = self._labels(held, model) if len(held) > 1 else [1]
        groups: dict[int, list[str]] = {}
        for update, label in zip(held, labels, strict=True):
            groups.setdefault(label, []).append(update.client)
        return super().step(grouped(groups.values(), model), number, iter(held))

    def _labels(self, updates: list[Update], model: Weights) -> list[int]:
        from scipy.cluster.hierarchy import fcluster, linkage  # Large, and seldom needed.

        products = np.zeros((len(updates), len(updates)))
        for tensor in parameters_of(self.layout):
            moves = np.stack([(u.model[tensor.name] - model[tensor.name]).ravel() for u in updates])
            products += moves.astype(np.float64) @ moves.T
        lengths = np.sqrt(products.diagonal()).clip(min=1e-30)
        distances = (1 - products / np.outer(lengths, lengths)).clip(min=0)
        tree = linkage(distances[np.triu_indices(len(updates), 1)], "average")
        return [int(label) for label in fcluster(tree, *self.cut())]
