"""How a site's update goes into a masked sum, and how the mean comes out."""

from collections.abc import Iterable, Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from fedskew_common.base.schema import Schema
from fedskew_common.models.weights import Layout, Tensor, Weights


class Pooling(Schema):
    """A site adds its change of each weight, which has a narrower range than the weight.

    It works out its own say in the mean. Told that, all sites but one could be told to add 0.
    """

    unit: float = Field(gt=0)
    """The sites of a round times the largest say, so that any change under 64 fits."""
    per_step: bool = False
    """A site's say is its rows over its steps, and not just its rows."""
    buffers: list[Annotated[str, Field(max_length=256)]] = Field([], max_length=10_000)
    """These can be of any size. They always count by rows."""
    group: str = Field("model", max_length=256)
    """Which model the mean is for. Groups of sites may start from equal ones."""

    def say(self, rows: float, weighted_steps: float) -> float:
        return (rows / weighted_steps if self.per_step else rows) / self.unit

    def layout(self, returns: Mapping[str, Layout]) -> Layout:
        return [
            Tensor(name=f"{key}/{t.name}", shape=t.shape, dtype=self._dtype(t.name))
            for key, layout in returns.items()
            for t in layout
        ]

    def terms(
        self, rows: int, weighted_steps: float, update: Mapping[str, Weights], sent: Weights
    ) -> Weights:
        terms, buffers = {}, set(self.buffers)
        for key, record in update.items():
            for name, array in record.items():
                start = sent[name] if key == "model" else 0
                say = rows if name in buffers else self.say(rows, weighted_steps)
                change = np.subtract(array, start, dtype=self._dtype(name))
                terms[f"{key}/{name}"] = np.asarray(change * say)
        return terms

    def mean(
        self, totals: Weights, sites: Iterable[tuple[int, float]], sent: Weights
    ) -> dict[str, Weights]:
        """As the records of one update. `sites` has the rows and weighted steps of each."""
        rows, says = map(sum, zip(*((n, self.say(n, steps)) for n, steps in sites), strict=True))
        mean: dict[str, Weights] = {}
        for path, total in totals.items():
            key, _, name = path.partition("/")
            total /= rows if name in self.buffers else says
            total += sent[name] if key == "model" else 0
            mean.setdefault(key, {})[name] = total
        return mean

    def _dtype(self, name: str) -> str:
        return "float64" if name in self.buffers else "float32"
