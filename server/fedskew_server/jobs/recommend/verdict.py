"""Which of two candidates is the better one, and on what ground."""

from dataclasses import dataclass, field
from typing import Literal

from fedskew_server.jobs.recommend.shortlist import Entry
from fedskew_server.jobs.recommend.standings import Lead, Standings

LOWER_LOSS = 0.01
"""By how much a loss must be lower to break a tie."""

Ground = Literal["score", "loss", "leaving out", "order"]


@dataclass(frozen=True)
class Duel:
    """The holder keeps its place unless there is a ground to give it up."""

    holder: Entry
    challenger: Entry
    lead: Lead
    """The challenger's."""
    challenger_wins: bool
    ground: Ground

    @property
    def winner(self) -> Entry:
        return self.challenger if self.challenger_wins else self.holder

    @property
    def loser(self) -> Entry:
        return self.holder if self.challenger_wins else self.challenger


@dataclass(frozen=True)
class Verdict:
    raced: list[Entry]
    """FedAvg first."""
    final: Duel | None
    """The winner's closest duel. None if no rival could finish."""
    unreached: list[Entry] = field(default_factory=list)
    short_of_rounds: bool = False


def duel(standings: Standings, holder: Entry, challenger: Entry, break_ties: bool = True) -> Duel:
    lead = standings.lead(challenger.label, holder.label)

    def decided(wins: bool, ground: Ground) -> Duel:
        return Duel(holder, challenger, lead, wins, ground)

    if lead.gap is None or lead.noise is None:
        return decided(False, "order")
    if abs(lead.gap) > lead.noise:
        return decided(lead.gap > 0, "score")
    # The mean loss says little of the worst site or of a rare class, and where both get the same
    # rows right there is nothing to gain.
    if not (break_ties and standings.by_main_score and lead.gap):
        return decided(False, "order")
    # Losses cannot be compared here, as a model that is right has a high loss on wrong labels.
    if holder.excluded != challenger.excluded:
        return decided(lead.gap > 0, "leaving out")
    for wins, one, other in (True, challenger, holder), (False, holder, challenger):
        if standings.has_lower_loss(one.label, other.label, LOWER_LOSS, holder.excluded):
            return decided(wins, "loss")
    return decided(False, "order")
