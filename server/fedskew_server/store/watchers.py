"""Tells those who follow a job that it has changed, so that they need not poll."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Wake = Callable[[], object]


class Watchers:
    def __init__(self) -> None:
        self._jobs: dict[Wake, str] = {}

    @contextmanager
    def watching(self, job_id: str, wake: Wake) -> Iterator[None]:
        """`wake` is called from any thread, and must not block."""
        self._jobs[wake] = job_id
        try:
            yield
        finally:
            del self._jobs[wake]

    def wake(self, job_id: str | None = None) -> None:
        """Those of one job, or else all."""
        for wake, watched in self._jobs.copy().items():
            if job_id in (None, watched):
                wake()
