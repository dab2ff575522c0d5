"""A saved regression. Its card has `family="regression"`, and a task with just the columns it uses.

With F features (`task.fitting.feature_names`) and W outputs (`task.outputs`), its arrays are:

- `coefficients`, F x W. A reference category has a row of 0, and a reference class a column of 0.
- `intercept`, W. It serves every site that has none of its own. For Cox's model, let it centre the
  log hazard.
- `site_intercepts`, one row of W for each of `card.sites`, each in place of `intercept`. Optional.
- `blanks`, one row of W for each numeric column, which is added where that is missing. Optional.

The coefficients act on numbers as `card.scaling` scales them, so a missing number counts as the
mean. For coefficients in the columns' own units, multiply them by the deviations and move the
intercept to match. A missing category adds nothing, like the reference. With `card.link="log"`
(Poisson) the output is the exponential of the sum, and `card.label_scaling` must be None.
"""

from typing import TYPE_CHECKING

import numpy as np

from fedskew_client.data.shard import Rows
from fedskew_client.learners.families.base import Family, in_blocks
from fedskew_client.refusal import Refusal
from fedskew_common.models.weights import Weights
from fedskew_common.stats.arrays import Floats

if TYPE_CHECKING:
    from fedskew_common.models.graph import Graph


class Regression(Family):
    def outputs(self, rows: Rows) -> Floats:
        coefficients, blanks, intercept = self._terms()
        scaling, sums = self.card.scaling, []
        for block in in_blocks(rows, len(coefficients)):
            x = block.astype(np.float64)
            if scaling:
                x[:, : len(scaling.mean)] -= scaling.mean
                x[:, : len(scaling.mean)] /= scaling.std
            sums.append(np.nan_to_num(x) @ coefficients + np.isnan(x) @ blanks + intercept)
        with np.errstate(over="ignore"):
            return np.exp(np.concatenate(sums)) if self.card.link == "log" else np.concatenate(sums)

    def shifted(self, offsets: Floats) -> Weights:
        """It is for one site, so the others' intercepts go."""
        kept = {name: array for name, array in self.weights.items() if name != "site_intercepts"}
        return kept | {"intercept": self._terms()[-1] + offsets}

    def to_onnx(self, graph: "Graph", rows: str) -> str:
        coefficients, blanks, intercept = self._terms()
        x = graph.scaled(rows, self.card.scaling, len(coefficients), np.float64)
        sums = graph.step("Add", graph.step("MatMul", x, coefficients), intercept)
        if blanks.any():
            missing = graph.cast(graph.step("IsNaN", rows), np.float64)
            sums = graph.step("Add", sums, graph.step("MatMul", missing, blanks))
        return graph.step("Exp", sums) if self.card.link == "log" else sums

    def _terms(self) -> tuple[Floats, Floats, Floats]:
        """The coefficients, what each feature adds where it is missing, and the intercept."""
        task, sites = self.card.task, self.card.sites
        wanted = {"coefficients": (*task.input_shape, task.outputs), "intercept": (task.outputs,)}
        wanted |= {"site_intercepts": (len(sites), task.outputs)} if sites else {}
        if "blanks" in self.weights:
            wanted["blanks"] = (task.numeric_features, task.outputs)
        if task.kind != "table" or any(
            np.shape(self.weights.get(k, ())) != wanted[k] for k in wanted
        ):
            raise Refusal("the regression's arrays do not fit its task")
        intercept = self.weights["intercept"]
        if self.site is not None and self.site in sites:
            intercept = self.weights["site_intercepts"][sites.index(self.site)]
        blanks = np.zeros(wanted["coefficients"])
        blanks[: task.numeric_features] = self.weights.get("blanks", 0)
        return self.weights["coefficients"].astype(np.float64), blanks, intercept.astype(np.float64)
