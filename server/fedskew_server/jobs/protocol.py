"""What a protocol is: a function of a federation and a spec, which yields events."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from fedskew_common.base.schema import Schema
from fedskew_common.models.state import State
from fedskew_common.models.weights import SavedModel


@dataclass(frozen=True)
class Assignment:
    """What a protocol is given beside its spec."""

    job: str
    checkpoint: State | None = None
    start: SavedModel | None = None


@dataclass(frozen=True)
class Event:
    kind: str
    data: dict[str, Any]
    checkpoint: State | None = None
    """From this the protocol can go on, to the result that it would have reached undisturbed."""


@dataclass(frozen=True)
class Outcome:
    result: Schema
    models: dict[str, SavedModel] = field(default_factory=dict)


Steps = Generator[Event, None, Outcome]


def run_to_end(steps: Steps, on_event: Callable[[Event], None] = lambda event: None) -> Outcome:
    while True:
        try:
            event = next(steps)
        except StopIteration as end:
            outcome: Outcome = end.value
            return outcome
        on_event(event)
        del event  # Its checkpoint may be a large model that the protocol is done with.
