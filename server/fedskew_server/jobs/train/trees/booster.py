"""Boosting on a fixed set of sites, one round at a time. The test rows play no part in it."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from fedskew_common.base.schema import Schema
from fedskew_common.models.forest import Forest, Nodes, ordered_columns
from fedskew_common.models.state import State
from fedskew_common.models.weights import ModelCard, SavedModel, Weights
from fedskew_common.queries.base import Setup
from fedskew_common.stats.arrays import Floats, Integers
from fedskew_common.stats.trees.growing import grow, planted
from fedskew_common.stats.trees.histograms import GRADIENT, ROWS, UNIT, Bins
from fedskew_common.stats.trees.losses import Loss
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import Roster
from fedskew_server.jobs.spec import TREES
from fedskew_server.jobs.train.result import Boosting, Importance
from fedskew_server.jobs.train.spec import TrainSpec
from fedskew_server.jobs.train.trees.settings import require_room, tree_params, trees_a_round
from fedskew_server.jobs.train.trees.sums import Summing


class _Record(Schema):
    sites: list[str]
    setup: Setup
    rows: int = 0
    validation_rows: int = 0
    losses: list[float] = []
    """On the validation rows, after each round."""
    traffic: tuple[int, int] = (0, 0)


class Booster:
    """Call `grow` until `done`, then take `model`. Bins and scaling come from `sites` alone.

    Making one and `grow` raise SitesLost unless all of `sites` answer, so that no model mixes two
    sets of them. With `saved`, from `save`, it goes on with the sites that it had.
    """

    def __init__(
        self,
        federation: Federation,
        roster: Roster,
        spec: TrainSpec,
        sites: Iterable[str],
        saved: State | None = None,
    ) -> None:
        self.params, self._spec, self._task = tree_params(spec), spec, roster.task
        self._each_round = trees_a_round(roster.task)
        self._positive = roster.task.labels.positive(spec.positive)
        self._roots: Integers | None = None
        if saved:
            self._record = _Record.model_validate(saved.data["booster"])
            self.summing = Summing(
                federation, roster, self.sites, self.params, *self._record.traffic
            )
            self._bins = Bins.read(saved.arrays["bins"], self._task)
            self._forest = Forest.read(saved.arrays["trees"], self._task)
            self._gains: Floats = saved.arrays["found"]["gains"]
            self._roots = saved.arrays["found"].get("roots")
        else:
            self.summing = Summing(federation, roster, sorted(sites), self.params)
            self._begin(roster.setup)

    @property
    def sites(self) -> list[str]:
        return self._record.sites

    @property
    def rounds(self) -> int:
        return self._forest.trees // self._each_round

    @property
    def validation_loss(self) -> float | None:
        return self._record.losses[-1] if self._record.losses else None

    @property
    def best(self) -> int:
        """The round with the lowest validation loss, or else the last."""
        return int(np.argmin(self._record.losses)) + 1 if self._record.losses else self.rounds

    @property
    def done(self) -> bool:
        return (
            self.rounds >= self._spec.rounds or 0 < self.params.patience <= self.rounds - self.best
        )

    def grow(self) -> None:
        roots = self._root_histograms()[0] if self._roots is None else self._roots
        forest, _ = planted(self._forest, self._loss.grown)
        asking = partial(self._histograms, self._forest.trees)
        self._forest, gains = grow(forest, roots, asking, self._bins, self.params, self._spec.lr)
        self._gains, self._roots = np.append(self._gains, gains), None
        if self._record.validation_rows:
            # One request serves twice: for this round's loss, and for the next round's roots.
            self._roots, (rows, total) = self._root_histograms()
            losses = [*self._record.losses, float(total / UNIT / max(rows, 1))]
            self._record = self._record.model_copy(update={"losses": losses})

    def model(self, rounds: int | None = None) -> SavedModel:
        """After this many rounds; by default the best."""
        card = ModelCard(
            model=TREES,
            family=TREES,
            task=self._task.shared(),
            scaling=self.summing.roster.setup.scaling,  # Only for flagging unusual rows.
            label_scaling=self._record.setup.label_scaling,
            positive=self._positive,
        )
        return SavedModel(self._first(rounds or self.best).arrays(), card)

    def summary(self) -> Boosting:
        forest, columns = self._first(self.best), ordered_columns(self._task)
        split = np.flatnonzero(forest.column >= 0)
        gains = np.bincount(forest.column[split], self._gains[split], len(columns))
        splits = np.bincount(forest.column[split], minlength=len(columns))
        return Boosting(
            **self._record.model_dump(include={"sites", "rows", "validation_rows"}),
            trees=forest.trees,
            rounds_grown=self.rounds,
            rounds_kept=self.best,
            validation_loss=self._record.losses,
            importance={
                columns[at].name: Importance(
                    share=gains[at] / (gains.sum() or 1), splits=splits[at]
                )
                for at in np.argsort(-gains, kind="stable")
            },
        )

    def save(self) -> State:
        traffic = self.summing.upload_bytes, self.summing.download_bytes
        record = self._record.model_copy(update={"traffic": traffic})
        arrays = {"trees": self._forest.arrays(), "bins": self._bins.arrays}
        found: Weights = {"gains": self._gains}
        found |= {} if self._roots is None else {"roots": self._roots}
        return State(arrays | {"found": found}, {"booster": record.model_dump(mode="json")})

    def _begin(self, setup: Setup) -> None:
        # The columns' scaling would only lengthen every request.
        setup = setup.model_copy(update={"scaling": None})
        # The bins first, so that a site that allows no trees is out before it is in a masked sum.
        self._bins = self.summing.bins(setup)
        setup = setup.model_copy(update={"label_scaling": self.summing.label_scaling()})
        self._record = _Record(sites=self.summing.sites, setup=setup)
        require_room(self._each_round, self._spec.rounds, self.params, self._bins)
        self._forest, self._gains = (
            Forest.empty(self._task, np.zeros(self._task.outputs)),
            np.zeros(0),
        )
        histograms, validation = self._root_histograms()
        totals = self._bins.totals(histograms)[:, 0]
        rows = max(int(totals[0, ROWS]), 1)
        base = self._loss.best_constant(totals[:, GRADIENT] / UNIT / rows)
        self._forest = Forest.empty(self._task, base)
        counts = {"rows": rows, "validation_rows": int(validation[0])}
        self._record = self._record.model_copy(update=counts)

    @property
    def _loss(self) -> Loss:
        loss = self._task.labels.boosting(self._record.setup.label_scaling)
        assert loss
        return loss

    def _first(self, rounds: int) -> Forest:
        return self._forest.first(rounds * self._each_round)

    def _root_histograms(self) -> tuple[Integers, Integers]:
        bare = planted(self._forest, self._loss.grown)
        sums = self.summing.histograms(self._record.setup, self._bins, self._forest.trees, *bare)
        return sums["histograms"], sums["validation"]

    def _histograms(self, grown: int, forest: Forest, nodes: Nodes) -> Integers:
        setup = self._record.setup
        return self.summing.histograms(setup, self._bins, grown, forest, nodes)["histograms"]
