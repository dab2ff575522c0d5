"""Candidates train side by side under a budget, and the weak ones are dropped early."""

import math
from collections.abc import Generator
from typing import Any

import numpy as np

from fedskew_common.base.errors import JobError
from fedskew_common.models.state import State
from fedskew_common.models.weights import Weights
from fedskew_common.results import Candidate
from fedskew_common.specs import VALIDATION_SHARE, RecommendSpec, RoundsSpec, TrainSpec
from fedskew_server.federation.federation import BelowQuorum, Federation
from fedskew_server.federation.roster import Roster
from fedskew_server.jobs.protocol import Event
from fedskew_server.jobs.recommend.shortlist import BASELINE, Entry
from fedskew_server.jobs.train.rounds import Diverged, Run

WINDOW = 3
"""Single rounds swing, so candidates are compared over this many."""

# Each stage: its share of the budget that is left, and how many rivals go on from it.
_STAGES = [(0.6, 2), (0.5, 1), (1.0, 1)]


def affordable_rivals(rounds: float) -> int:
    """How many can be given a window of rounds each. After one, most strategies look alike."""
    return max(int(_STAGES[0][0] * rounds / (1 - VALIDATION_SHARE) / WINDOW) - 1, 1)


class Race:
    """FedAvg runs to the end, so that every rival is compared with it at the same rounds."""

    def __init__(
        self,
        federation: Federation,
        roster: Roster,
        spec: RecommendSpec,
        rivals: list[Entry],
        job: str,
    ) -> None:
        self._spec = spec
        self._roster = roster
        self._entries = {entry.label: entry for entry in (BASELINE, *rivals)}
        shared = spec.model_dump(include=set(RoundsSpec.model_fields))
        self._runs = {
            label: Run(federation, roster, TrainSpec(**shared, **dict(entry)), f"{job}-{n}", True)
            for n, (label, entry) in enumerate(self._entries.items())
        }
        self._alive = list(self._runs)
        self._errors: dict[str, str] = {}
        self._targets: list[int] = []
        """The round up to which each stage so far runs."""

    def begin(self, model: Weights) -> None:
        for run in self._runs.values():
            run.begin(model)

    def save(self) -> State:
        saved = {label: run.save() for label, run in self._runs.items()}
        arrays = {
            f"{label}/{name}": weights
            for label in self._alive
            for name, weights in saved[label].arrays.items()
        }
        runs = {label: state.data for label, state in saved.items()}
        race = {"alive": self._alive, "errors": self._errors, "targets": self._targets}
        return State(arrays, {"runs": runs, **race})

    def restore(self, saved: State) -> None:
        data = saved.data
        self._alive, self._errors, self._targets = data["alive"], data["errors"], data["targets"]
        for label, run in self._runs.items():
            own = {k: w for k, w in saved.arrays.items() if k.startswith(f"{label}/")}
            arrays = {key.removeprefix(f"{label}/"): weights for key, weights in own.items()}
            run.restore(State(arrays, data["runs"][label]))

    def play(self, budget: float) -> Generator[Event, None, None]:
        """Spend up to `budget` training steps, and at least a round on each candidate."""
        for stage in range(max(len(self._targets) - 1, 0), len(_STAGES)):
            share, survivors = _STAGES[stage]
            if stage == len(self._targets):
                self._targets.append(self._affordable(share * (budget - self.steps())))
            while behind := [c for c in self._alive if self._played(c) < self._targets[stage]]:
                label = min(behind, key=self._played)
                progress = self._play_round(label) | {"done": round(self.steps())}
                yield Event("race", progress | {"total": round(max(budget, self.steps()))})
            rivals = sorted(self._alive[1:], key=lambda label: -self._lead(label)[0])
            for label in rivals[survivors:]:
                self._drop(label)

    def steps(self) -> float:
        return sum(
            run.strategy.work() * played.steps
            for run in self._runs.values()
            for played in run.history.rounds
        )

    def finalist(self) -> str | None:
        return self._alive[1] if len(self._alive) > 1 else None

    def candidates(self) -> list[Candidate]:
        found = []
        for label, run in self._runs.items():
            compared = label != BASELINE.label and label not in self._errors
            lead, noise = self._lead(label) if compared else (None, None)
            found.append(
                Candidate(
                    label=label,
                    strategy=run.strategy.name,
                    params=run.strategy.params.stated(),
                    scores=self._scores(label),
                    lead=lead,
                    noise=noise,
                    error=self._errors.get(label),
                )
            )
        return found

    def _play_round(self, label: str) -> dict[str, Any]:
        try:
            self._runs[label].play_round()
        except (Diverged, BelowQuorum) as error:  # Not an outage, which fails the whole job.
            if label == BASELINE.label:
                raise
            self._errors[label] = str(error)
            self._drop(label)
            return {"candidate": label, "round": self._played(label) + 1, "score": None}
        return {"candidate": label, "round": self._played(label), "score": self._scores(label)[-1]}

    def _drop(self, label: str) -> None:
        self._alive.remove(label)
        self._runs[label].state = State()

    def _played(self, label: str) -> int:
        return len(self._runs[label].history.rounds)

    def _affordable(self, steps: float) -> int:
        local, cost = self._spec.local_training(), 0.0
        for label in self._alive:
            strategy = self._runs[label].strategy
            kept = (math.ceil((1 - VALIDATION_SHARE) * n) for n in strategy.setting.rows.values())
            cost += strategy.work() * self._spec.fraction * sum(map(local.steps, kept))
        more = max(int(steps / cost), 0) if len(self._alive) > 1 else 0
        return min(max(self._played(BASELINE.label) + more, 1), self._spec.rounds)

    def _scores(self, label: str) -> list[float]:
        scores = [getattr(played, self._spec.score) for played in self._runs[label].history.rounds]
        if None in scores:
            raise JobError(f"No client reports its {self._spec.score}. Go by accuracy instead.")
        return scores

    def _lead(self, label: str) -> tuple[float, float]:
        """A rival's mean lead over FedAvg in its last rounds, and the standard error of that."""
        played = self._played(label)
        last = slice(played - min(WINDOW, math.ceil(played / 2)), played)
        own, baseline = (np.array(self._scores(c)[last]) for c in (label, BASELINE.label))
        leads = own - baseline
        swings = leads.var(ddof=1) / len(leads) if len(leads) > 1 else 0
        scored = list(self._runs[label].history.by_client.values())
        if self._spec.score == "worst_accuracy":
            scored = [min(scored, key=lambda scores: scores.accuracy)]
        rows = np.array([scores.rows for scores in scored])
        level = (rows * [scores.accuracy for scores in scored] + 0.5) / (rows + 1)
        # Two models scored on the same rows: with errors correlated by a half, their difference
        # varies as much as one score does.
        sampling = np.sum(rows * level * (1 - level)) / rows.sum() ** 2
        return float(leads.mean()), math.sqrt(swings + sampling)
