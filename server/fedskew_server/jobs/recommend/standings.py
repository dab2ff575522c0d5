"""The candidates' scores and leads, each round's over the sites that scored every candidate."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedskew_common.base.errors import JobError
from fedskew_common.base.schema import Schema
from fedskew_common.base.text import listed
from fedskew_common.task.scores import Score, Scores
from fedskew_server.federation.roster import Roster
from fedskew_server.jobs.recommend.shortlist import BASELINE
from fedskew_server.jobs.train.rounds import Run

WINDOW = 3
"""Single rounds swing, so candidates are compared over this many."""


class _Uneven(Schema):
    """A round in which some site scored only some of the candidates."""

    left_out: list[str]
    scores: dict[str, float] = {}
    """Over the other sites. Empty if there were none."""
    variances: dict[str, float | None] = {}


class Standings:
    def __init__(self, roster: Roster, score: Score, runs: Mapping[str, Run]) -> None:
        self._target = roster.task.labels
        self._samples = roster.samples()
        self._score = score
        self._at_a_site = self._target.scores[0] if score == self._target.worst() else score
        self._runs = runs
        self._uneven: dict[int, _Uneven] = {}
        """By the round's position."""

    def save(self) -> dict[str, Any]:
        return {str(at): uneven.model_dump() for at, uneven in self._uneven.items()}

    def restore(self, saved: Mapping[str, Any] | None) -> None:
        """After the runs. 0.1.0 saved none of this, so its uneven rounds cannot be compared."""
        if saved is not None:
            self._uneven = {int(at): _Uneven.model_validate(of) for at, of in saved.items()}
            return
        histories = [run.history.rounds for run in self._runs.values()]
        for at in range(len(histories[0])):
            missing = [set(rounds[at].missing) for rounds in histories if at < len(rounds)]
            if differing := set.union(*missing) - set.intersection(*missing):
                self._uneven[at] = _Uneven(left_out=sorted(differing))

    def close_round(self, labels: Sequence[str]) -> None:
        """Once each of these has played it, while the runs still hold every site's scores."""
        reports = {label: self._runs[label].history.by_client for label in labels}
        gave = [
            {name for name, scores in by_client.items() if self._at_a_site.of(scores) is not None}
            for by_client in reports.values()
        ]
        shared = set.intersection(*gave)
        if not (left_out := set.union(*gave) - shared):
            return
        scores, variances = {}, {}
        for label, by_client in reports.items():
            kept = {name: by_client[name] for name in sorted(shared)}
            if (value := self._target.pooled(kept.values())[self._score.name]) is not None:
                scores[label], variances[label] = value, self._variance(kept)
        at = len(self._runs[BASELINE.label].history.rounds) - 1
        self._uneven[at] = _Uneven(left_out=sorted(left_out), scores=scores, variances=variances)

    def scores(self, label: str) -> list[float]:
        own = [getattr(played, self._score.name) for played in self._runs[label].history.rounds]
        if None in own:
            raise JobError(
                f"No client reports its {self._score.title} on validation rows: each withholds it"
                " or has too few. Go by another --score, or name a strategy yourself."
            )
        return [
            self._uneven[at].scores.get(label, value) if at in self._uneven else value
            for at, value in enumerate(own)
        ]

    def lead(self, label: str) -> tuple[float | None, float | None]:
        """A rival's mean lead over FedAvg in its last rounds, and the standard error of that.

        Either is None where it cannot be told.
        """
        history = self._runs[label].history
        played, latest = len(history.rounds), self._variance(history.by_client)
        variances = {
            at: self._uneven[at].variances[label] if at in self._uneven else latest
            for at in range(played - min(WINDOW, math.ceil(played / 2)), played)
            if at not in self._uneven or label in self._uneven[at].scores
        }
        if not variances:
            return None, None
        own, baseline = (np.array(self.scores(c))[list(variances)] for c in (label, BASELINE.label))
        leads = self._score.sign * (own - baseline)
        swings = leads.var(ddof=1) / len(leads) if len(leads) > 1 else 0
        # Two models scored on the same rows: with errors correlated by a half, their difference
        # varies as much as one score does.
        luck = max(math.inf if variance is None else variance for variance in variances.values())
        return float(leads.mean()), math.sqrt(swings + luck) if luck < math.inf else None

    def warnings(self) -> list[str]:
        names = sorted({name for uneven in self._uneven.values() for name in uneven.left_out})
        if not names:
            return []
        return [
            f"In {len(self._uneven)} of the race's rounds, these clients scored only some of the"
            f" candidates: {listed(names)}. In those rounds, every candidate is compared without"
            " them. If they were late, raise --deadline."
        ]

    def _variance(self, by_client: Mapping[str, Scores]) -> float | None:
        score = self._at_a_site
        sites = [self._target.with_errors(s, self._samples[name]) for name, s in by_client.items()]
        if score != self._score:
            sites = [min(score.given(sites), key=lambda given: score.sign * given[1])[0]]
        variance = score.variance(sites)
        return variance if variance < math.inf else None
