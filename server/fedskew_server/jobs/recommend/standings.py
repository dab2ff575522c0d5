"""The candidates' validation scores. Any two are compared on the sites that scored both."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from fedskew_common.base.errors import JobError
from fedskew_common.base.text import listed
from fedskew_common.task.scores import LOSS, Score, Scores
from fedskew_server.federation.roster import Roster

WINDOW = 3
"""Single rounds swing, so candidates are compared over this many."""

ByClient = Mapping[str, Scores]


@dataclass(frozen=True)
class Lead:
    gap: float | None
    """Above 0 is better, for any score. None if no site scored both."""
    noise: float | None
    """The gap's standard error, if that can be told."""

    @property
    def is_clear(self) -> bool:
        return self.gap is not None and self.noise is not None and self.gap > self.noise


class Standings:
    def __init__(self, roster: Roster, score: Score) -> None:
        self._target = roster.task.labels
        self._samples = roster.samples()
        self.score = score
        self.by_main_score = score == self._target.scores[0]
        self._at_a_site = self._target.scores[0] if score == self._target.worst() else score
        self._rounds: dict[str, list[ByClient]] = defaultdict(list)

    def add(self, label: str, by_client: ByClient) -> float:
        """A candidate's next round. Returns its score."""
        gave = {name: s for name, s in by_client.items() if self._at_a_site.of(s) is not None}
        if (value := self._pooled(gave)) is None:
            raise JobError(
                f"No client reports its {self.score.title} on validation rows: each withholds it"
                " or has too few. Go by another --score, or name a strategy yourself."
            )
        self._rounds[label].append(gave)
        return value

    def played(self, label: str) -> int:
        return len(self._rounds[label])

    def scores(self, label: str) -> list[float]:
        """Each round's, over the sites that scored every candidate in it, if there are any."""
        rounds = enumerate(self._rounds[label])
        pooled = (self._pooled(_only(own, self._shared(at)) or own) for at, own in rounds)
        return [value for value in pooled if value is not None]

    def losses(self, label: str, apart_from: Collection[str] = ()) -> list[float]:
        """Each round's, over the sites that gave one in all of them. Empty if there are none."""
        rounds = self._rounds[label]
        sites = _with_loss(rounds) - set(apart_from)
        return [_loss(by_client, sites) for by_client in rounds] if sites else []

    def lead(self, label: str, over: str, until: int | None = None) -> Lead:
        """In the last rounds of each, or in their last up to the round `until`."""
        return self._lead(self._rounds[label][:until], self._rounds[over][:until])

    def late_gain(self, label: str) -> Lead:
        """A candidate's lead over itself at half of its rounds."""
        rounds = self._rounds[label]
        return self._lead(rounds, rounds[: len(rounds) // 2])

    def has_lower_loss(self, label: str, than: str, by: float, apart_from: Collection[str]) -> bool:
        """In the last rounds of each, and by at least that much."""
        own, other = _windows(self._rounds[label], self._rounds[than])
        if not (sites := _with_loss([*own, *other]) - set(apart_from)):
            return False
        ours, theirs = (fmean(_loss(played, sites) for played in of) for of in (own, other))
        return ours < theirs - by

    def warnings(self) -> list[str]:
        longest = max(map(len, self._rounds.values()))
        uneven = [set.union(*self._scored(at)) - self._shared(at) for at in range(longest)]
        if not any(uneven):
            return []
        return [
            f"In {sum(map(bool, uneven))} of the race's rounds, these clients scored only some of"
            f" the candidates: {listed(sorted(set.union(*uneven)))}. In those rounds, every"
            " candidate is compared without them. If they were late, raise --deadline."
        ]

    def _lead(self, own: list[ByClient], other: list[ByClient]) -> Lead:
        gaps, luck = [], 0.0
        for ours, theirs in zip(*_windows(own, other), strict=True):
            ours, theirs = _only(ours, theirs), _only(theirs, ours)
            value, reference = self._pooled(ours), self._pooled(theirs)
            if value is not None and reference is not None:
                gaps.append(self.score.sign * (value - reference))
                # Two models scored on the same rows: with errors correlated by a half, their
                # difference varies as much as one score does.
                luck = self._variance(ours)
        if not gaps:
            return Lead(None, None)
        swings = np.var(gaps, ddof=1) / len(gaps) if len(gaps) > 1 else 0
        return Lead(fmean(gaps), math.sqrt(swings + luck) if luck < math.inf else None)

    def _scored(self, at: int) -> list[set[str]]:
        return [set(rounds[at]) for rounds in self._rounds.values() if at < len(rounds)]

    def _shared(self, at: int) -> set[str]:
        return set.intersection(*self._scored(at))

    def _pooled(self, by_client: ByClient) -> float | None:
        return self._target.pooled(by_client.values())[self.score.name]

    def _variance(self, by_client: ByClient) -> float:
        score = self._at_a_site
        sites = [self._target.with_errors(s, self._samples[name]) for name, s in by_client.items()]
        if score != self.score:
            sites = [min(score.given(sites), key=lambda given: score.sign * given[1])[0]]
        return score.variance(sites)


def _windows(own: list[ByClient], other: list[ByClient]) -> tuple[list[ByClient], list[ByClient]]:
    size = min(WINDOW, math.ceil(min(len(own), len(other)) / 2))
    return own[len(own) - size :], other[len(other) - size :]


def _only(by_client: ByClient, names: Collection[str]) -> ByClient:
    return {name: by_client[name] for name in sorted(by_client) if name in names}


def _with_loss(rounds: list[ByClient]) -> set[str]:
    gave = [{name for name, s in played.items() if s.loss is not None} for played in rounds]
    return set.intersection(*gave) if gave else set()


def _loss(by_client: ByClient, sites: Collection[str]) -> float:
    return LOSS.pooled(_only(by_client, sites).values()) or 0.0
