"""For a model whose sums must all be over the same sites. Without one of them, it starts anew."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from fedskew_common.base.errors import JobError
from fedskew_server.federation.calls import Answer, BelowQuorum, Call, list_reasons
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.sums import Sums, Terms

T = TypeVar("T")


class SitesLost(JobError):
    """Some refused, or stayed away for longer than the job waits."""

    def __init__(self, message: str, clients: list[str]) -> None:
        super().__init__(message)
        self.clients = clients

    def remaining(self, federation: Federation, sites: list[str], enrolled: int) -> list[str]:
        """Of `sites`, those to start anew with. Raises JobError if they are too few."""
        left = [name for name in sites if name not in self.clients]
        if len(left) < (least := federation.enough_of(enrolled)):
            raise JobError(
                f"Only {len(left)} of {enrolled} clients can go on, and {least} must"
                f" ({list_reasons(federation.missing)}). Mend those and resume the job, or start"
                " one that needs fewer."
            ) from self
        return left


def sum_of_all(
    federation: Federation,
    calls: Mapping[str, Call],
    terms: Callable[[Answer], Terms] | None = None,
) -> Sums:
    return of_all(federation, partial(federation.sum, calls, len(calls), terms=terms))


def of_all(federation: Federation, ask: Callable[[], T]) -> T:
    """`ask` needs every site, and is repeated for as long as the job waits. Raises SitesLost."""
    lost: list[str] = []

    def attempt() -> T:
        try:
            return ask()
        except BelowQuorum as error:
            lost[:] = error.clients
            raise

    try:
        return federation.insist(attempt)
    except JobError as error:
        if not lost:  # No site is to blame, so starting anew would only fail again.
            raise
        raise SitesLost(str(error), lost) from error
