"""The sums that trees need, each over exactly the same sites."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedskew_common.models.forest import Forest, Nodes
from fedskew_common.models.weights import Tensor, Weights
from fedskew_common.queries.base import Query, Setup
from fedskew_common.queries.trees import CountRanges, SumHistograms
from fedskew_common.stats.arrays import Integers
from fedskew_common.stats.scaling import Scaling
from fedskew_common.stats.trees.cuts import PARTS, PASSES, CutSearch
from fedskew_common.stats.trees.growing import TreeParams
from fedskew_common.stats.trees.histograms import CURVATURE, LARGEST_SUM, ROWS, Bins
from fedskew_server.federation.calls import Answer, Call
from fedskew_server.federation.enrolment import label_scaling
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import Roster
from fedskew_server.federation.same_sites import sum_of_all
from fedskew_server.federation.sums import Term, Terms


@dataclass
class Summing:
    federation: Federation
    roster: Roster
    sites: list[str]
    params: TreeParams
    upload_bytes: int = 0
    download_bytes: int = 0

    def label_scaling(self) -> Scaling | None:
        if not self.roster.task.labels.scaled:
            return None
        scaling = label_scaling(sum_of_all(self.federation, self.roster.label_calls(self.sites)))
        if scaling is None:
            return None
        # Rounded, as its last digits depend on the order of the sum, and so on the sites.
        return Scaling(**{key: [float(f"{v:.8g}") for v in values] for key, values in scaling})

    def bins(self, setup: Setup) -> Bins:
        task, params = self.roster.task, self.params
        searches = [CutSearch(params.bins, params.min_leaf) for _ in range(task.numeric_features)]
        for step in range(PASSES):
            if not any(sizes := [len(search.crowded) for search in searches]):
                break
            columns = np.repeat(np.arange(len(searches)), sizes)
            ranges = {"column": columns, "start": np.concatenate([s.crowded for s in searches])}
            request = CountRanges(
                setup=setup, holdout=params.patience > 0, min_leaf=params.min_leaf, step=step
            )
            shapes = {"counts": (len(columns), PARTS)}
            sums = self._sum(request, {"ranges": ranges}, shapes, partial(_check_counts, columns))
            for column, search in enumerate(searches):
                search.add(step, sums["counts"][columns == column])
        return Bins.of([search.cuts() for search in searches], task)

    def histograms(
        self, setup: Setup, bins: Bins, grown: int, forest: Forest, nodes: Nodes
    ) -> Weights:
        request = SumHistograms(
            setup=setup,
            holdout=self.params.patience > 0,
            min_leaf=self.params.min_leaf,
            grown=grown,
            nodes=nodes.tolist(),
        )
        shapes = {"histograms": (len(nodes), bins.count, 3), "validation": (2,)}
        arrays = {"model": forest.arrays(), "bins": bins.arrays}
        return self._sum(request, arrays, shapes, partial(_check_histograms, bins))

    def _sum(
        self,
        request: Query,
        arrays: Mapping[str, Weights],
        shapes: Mapping[str, tuple[int, ...]],
        check: Callable[[int, Weights], None],
    ) -> Weights:
        returns = {"sums": [Tensor(name=n, shape=s, dtype="int64") for n, s in shapes.items()]}

        def checked(client: str, records: dict[str, Weights]) -> dict[str, Weights]:
            if any(max(a.max(), -int(a.min())) > LARGEST_SUM for a in records["sums"].values()):
                raise ValueError("its sums are too large")
            check(self.roster.sites[client].train_rows, records["sums"])
            return records

        def terms(answer: Answer) -> Terms:
            self.upload_bytes += answer.upload_bytes
            self.download_bytes += answer.download_bytes
            return {"": Term(answer.arrays["sums"])}

        calls = {n: Call(request, arrays, returns, expand=partial(checked, n)) for n in self.sites}
        totals = sum_of_all(self.federation, calls, terms).total()
        return {name: total.astype(np.int64) for name, total in totals.items()}


def _check_counts(columns: Integers, rows: int, sums: Weights) -> None:
    if sums["counts"].min() < 0 or np.bincount(columns, sums["counts"].sum(axis=1)).max() > rows:
        raise ValueError("its counts are below 0, or of more rows than it has")


def _check_histograms(bins: Bins, rows: int, sums: Weights) -> None:
    histograms, totals = sums["histograms"], bins.totals(sums["histograms"])
    if min(histograms[..., [ROWS, CURVATURE]].min(), sums["validation"].min()) < 0:
        raise ValueError("its histograms hold a count or a curvature below 0")
    if totals[..., ROWS].max() + sums["validation"][0] > rows:
        raise ValueError("its histograms are of more rows than it has")
    if (totals != totals[:, :1]).any() or histograms[histograms[..., ROWS] == 0].any():
        raise ValueError("its histograms are not all of the same rows")
