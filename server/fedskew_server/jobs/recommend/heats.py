"""The race for a model at each site: all train side by side, and the weak ones are dropped.

Such strategies differ widely, and from their first rounds.
"""

import math
from collections.abc import Generator

from fedskew_server.jobs.protocol import Event
from fedskew_server.jobs.recommend.race import Race
from fedskew_server.jobs.recommend.shortlist import BASELINE, Entry
from fedskew_server.jobs.recommend.standings import WINDOW
from fedskew_server.jobs.recommend.verdict import Verdict, duel

# Each heat: its share of the budget that is left, and how many rivals go on from it.
_HEATS = [(0.6, 2), (0.5, 1), (1.0, 1)]


def heats(race: Race, listed: list[Entry], rounds: int) -> Generator[Event, None, Verdict]:
    """FedAvg runs to the end, so that every rival is compared with it at the same rounds."""

    def rank(rival: Entry) -> float:
        gap = race.standings.lead(rival.label, BASELINE.label).gap
        return math.inf if gap is None else -gap

    rivals = list(listed)
    while len(rivals) > 1 and race.reach([BASELINE, *rivals], _HEATS[0][0]) < min(WINDOW, rounds):
        rivals.pop()
    yield from race.announce(rivals)
    alive = rivals
    for share, survivors in _HEATS:
        running = [BASELINE, *alive]
        yield from race.advance(running, max(race.reach(running, share), 1) if alive else 0)
        ranked = sorted((rival for rival in alive if not race.failed(rival)), key=rank)
        alive = ranked[:survivors]
        for rival in ranked[survivors:]:
            race.retire(rival)
    final = duel(race.standings, BASELINE, alive[0], break_ties=False) if alive else None
    return Verdict([BASELINE, *rivals], final, listed[len(rivals) :])
