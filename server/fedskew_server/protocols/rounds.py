"""The loop that every strategy shares: sample, train, check, step, evaluate."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from fedskew_common.errors import JobError
from fedskew_common.messages import ClientHalf, Evaluate, Train
from fedskew_common.results import Round
from fedskew_common.schema import Schema
from fedskew_common.scores import Scores, mean_scores
from fedskew_common.seeds import derive_seed
from fedskew_common.specs import TrainSpec
from fedskew_common.state import State
from fedskew_common.weights import Weights
from fedskew_server.federation import Call, Federation
from fedskew_server.protocols.roster import Roster
from fedskew_server.strategies import find_strategy
from fedskew_server.strategies.base import Update


class History(Schema):
    rounds: list[Round] = []
    by_client: dict[str, Scores] = {}
    """In the last round."""
    versions: dict[str, int] = {}
    """The last round in which each client's update counted, which names its state."""


class Run:
    """One strategy's training. Its `state` and `history` are all that it needs to go on."""

    def __init__(self, federation: Federation, roster: Roster, spec: TrainSpec, name: str) -> None:
        self._federation = federation
        self._roster = roster
        self._spec = spec
        self._name = name
        kind = find_strategy(spec.strategy)
        self.strategy = kind(kind.parse(spec.params), roster.layout, list(roster.sites))
        self.state = State()
        self.history = History()

    def begin(self, model: Weights) -> None:
        self.state = self.strategy.start(model)

    def save(self) -> State:
        history = self.history.model_dump(mode="json")
        return State(self.state.arrays, {"strategy": self.state.data, "history": history})

    def restore(self, saved: State) -> None:
        self.state = State(saved.arrays, saved.data["strategy"])
        self.history = History.model_validate(saved.data["history"])

    def play_round(self) -> Round:
        number, started = len(self.history.rounds) + 1, time.monotonic()
        self.state, chosen, trained = self._federation.insist(partial(self._train, number))
        versions = self.history.versions | dict.fromkeys(trained, number)
        # A client that has just cost one deadline is not given a second in the same round.
        failed = set(chosen) - set(trained)
        by_client = self._federation.insist(partial(self._evaluate, number, versions, failed))
        played = Round(
            **mean_scores(by_client.values()),
            round=number,
            trained=len(trained),
            missing=sorted(failed | (self._roster.sites.keys() - by_client.keys())),
            seconds=time.monotonic() - started,
        )
        self.history = History(
            rounds=[*self.history.rounds, played], by_client=by_client, versions=versions
        )
        return played

    def _choose(self, number: int) -> list[str]:
        """A seeded sample of the roster. The next in line stands in for one that is gone."""
        names, present = list(self._roster.sites), self._federation.present()
        self._federation.require_quorum(names)
        names.sort(
            key=lambda n: (n not in present, derive_seed(self._spec.seed, "sample", number, n))
        )
        return names[: max(round(self._spec.fraction * len(names)), 1)]

    def _train(self, number: int) -> tuple[State, list[str], list[str]]:
        chosen = self._choose(number)
        calls, local = {}, self._spec.local_training()
        for name in chosen:
            request = Train(
                setup=self._roster.setup,
                model_seed=0,
                seed=derive_seed(self._spec.seed, number, name),
                local=local,
                half=self._half(number, self.history.versions.get(name, 0)),
            )
            check = partial(self._roster.sites[name].check_trained, request)
            arrays = self.strategy.send(self.state, name)
            calls[name] = Call(request, arrays, self.strategy.returns(), check)
        trained: list[str] = []

        def updates() -> Iterator[Update]:
            for answer in self._federation.ask(calls):
                trained.append(answer.client)
                yield Update(answer.client, answer.body.rows, answer.body.steps, answer.arrays)

        with np.errstate(over="ignore", invalid="ignore"):
            state = self.strategy.step(self.state, number, updates())
        if not all(np.isfinite(a).all() for group in state.arrays.values() for a in group.values()):
            raise JobError(
                f"{self._spec.strategy} diverged in round {number}. Lower its learning rates."
            )
        return state, chosen, trained

    def _evaluate(self, number: int, versions: dict[str, int], skip: set[str]) -> dict[str, Scores]:
        calls = {
            name: Call(
                Evaluate(setup=self._roster.setup, half=self._half(number, versions.get(name, 0))),
                {"model": self.strategy.model_for(self.state, name)},
                check=site.check_scores,
            )
            for name, site in self._roster.sites.items()
            if name not in skip
        }
        return {answer.client: answer.body for answer in self._federation.ask(calls)}

    def _half(self, number: int, version: int) -> ClientHalf | None:
        if self.strategy.hook is None:
            return None
        return ClientHalf(
            hook=self.strategy.hook,
            params=self.strategy.params.model_dump(),
            run=self._name,
            version=version,
            round=number,
        )
