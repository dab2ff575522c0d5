"""Candidates train side by side under a budget, and the weak ones are dropped early."""

import math
from collections.abc import Generator
from typing import Any

from fedskew_common.models.state import State
from fedskew_common.models.weights import Weights
from fedskew_common.queries.training import VALIDATION_SHARE
from fedskew_server.federation.calls import BelowQuorum
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import Roster
from fedskew_server.federation.start import Frozen
from fedskew_server.jobs.protocol import Event
from fedskew_server.jobs.recommend.result import Candidate
from fedskew_server.jobs.recommend.shortlist import BASELINE, Entry
from fedskew_server.jobs.recommend.spec import RecommendSpec
from fedskew_server.jobs.recommend.standings import WINDOW, Standings
from fedskew_server.jobs.train.checks import racing_score
from fedskew_server.jobs.train.rounds import Diverged, Run
from fedskew_server.jobs.train.spec import RoundsSpec, TrainSpec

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
        frozen: Frozen,
    ) -> None:
        self._spec = spec
        self._roster = roster
        self.score = racing_score(spec, roster.task)
        self._entries = {entry.label: entry for entry in (BASELINE, *rivals)}
        shared = spec.model_dump(include=set(RoundsSpec.model_fields))
        self._runs = {
            label: Run(
                federation, roster, TrainSpec(**shared, **dict(entry)), f"{job}-{n}", frozen, True
            )
            for n, (label, entry) in enumerate(self._entries.items())
        }
        self.standings = Standings(roster, self.score, self._runs)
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
        return State(arrays, {"runs": runs, "uneven": self.standings.save(), **race})

    def restore(self, saved: State) -> None:
        data = saved.data
        self._alive, self._errors, self._targets = data["alive"], data["errors"], data["targets"]
        for label, run in self._runs.items():
            own = {k: w for k, w in saved.arrays.items() if k.startswith(f"{label}/")}
            arrays = {key.removeprefix(f"{label}/"): weights for key, weights in own.items()}
            run.restore(State(arrays, data["runs"][label]))
        self.standings.restore(data.get("uneven"))

    def play(self, budget: float) -> Generator[Event, None, None]:
        """Spend up to `budget` training steps, and at least a round on each candidate."""
        for stage in range(max(len(self._targets) - 1, 0), len(_STAGES)):
            share, survivors = _STAGES[stage]
            if stage == len(self._targets):
                self._targets.append(self._affordable(share * (budget - self.steps())))
            while behind := [c for c in self._alive if self._played(c) < self._targets[stage]]:
                label = min(behind, key=self._played)
                data = self._play_round(label)
                if len(set(map(self._played, self._alive))) == 1:
                    self.standings.close_round(self._alive)
                shown = "failed" if data["score"] is None else self.score.show(data["score"])
                data |= {"target": self._roster.task.target, "by": self.score.name}
                data |= {"done": round(self.steps()), "total": round(max(budget, self.steps()))}
                yield Event("race", f"Race, round {data['round']} of {label}: {shown}", data)
            rivals = sorted(self._alive[1:], key=self._rank)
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
            lead, noise = self.standings.lead(label) if compared else (None, None)
            found.append(
                Candidate(
                    label=label,
                    strategy=run.strategy.name,
                    params=run.strategy.params.stated(),
                    scores=self.standings.scores(label),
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
        scores = self.standings.scores(label)
        return {"candidate": label, "round": len(scores), "score": scores[-1]}

    def _rank(self, label: str) -> float:
        lead, _ = self.standings.lead(label)
        return math.inf if lead is None else -lead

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
