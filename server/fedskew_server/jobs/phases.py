"""Protocols run one after another as one job, with one checkpoint."""

from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any, TypeVar

from fedskew_common.base.schema import Schema
from fedskew_common.models.state import State
from fedskew_server.jobs.protocol import Assignment, Event, Steps, relayed

Found = TypeVar("Found", bound=Schema)
Protocol = Callable[[Assignment], Steps]


class Phases:
    def __init__(self, assignment: Assignment) -> None:
        saved = assignment.checkpoint
        self._assignment = replace(assignment, checkpoint=None)
        self._results: dict[str, Any] = dict(saved.data["results"]) if saved else {}
        self._unfinished = (
            {saved.data["phase"]: State(saved.arrays, saved.data["inner"])} if saved else {}
        )

    def run(self, name: str, protocol: Protocol) -> Steps:
        def recast(event: Event) -> Event:
            if inner := event.checkpoint:
                data = {"results": dict(self._results), "phase": name, "inner": inner.data}
                event = replace(event, checkpoint=State(inner.arrays, data))
            return replace(event, data={"phase": name} | event.data)

        saved = self._unfinished.pop(name, None)
        return relayed(protocol(replace(self._assignment, checkpoint=saved)), recast)

    def result(
        self, name: str, schema: type[Found], protocol: Protocol
    ) -> Generator[Event, None, Found]:
        """A phase's result, which later checkpoints carry, so that it runs only once."""
        if name not in self._results:
            outcome = yield from self.run(name, protocol)
            self._results[name] = outcome.result.model_dump(mode="json")
        return schema.model_validate(self._results[name])
