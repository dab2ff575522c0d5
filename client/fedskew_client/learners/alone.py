"""The regression or trees that a site would fit on its training rows alone. Neither leaves it."""

from functools import partial

import numpy as np

from fedskew_client.data.shard import Part
from fedskew_client.learners.families.base import in_blocks
from fedskew_client.learners.trees import TreeLearner
from fedskew_client.refusal import Refusal, stop_if_cancelled
from fedskew_client.site import Site
from fedskew_common.models.forest import Forest, Nodes, column_values
from fedskew_common.models.regression import candidate_values
from fedskew_common.queries.alone import OwnTrees
from fedskew_common.stats.arrays import Floats, Integers
from fedskew_common.stats.regression.families import FAMILIES
from fedskew_common.stats.regression.newton import Newton
from fedskew_common.stats.regression.ridge import with_chosen_ridge
from fedskew_common.stats.scaling import ColumnSums, Scaling
from fedskew_common.stats.trees.cuts import PASSES, CutSearch
from fedskew_common.stats.trees.growing import grow, planted
from fedskew_common.stats.trees.histograms import Bins
from fedskew_common.task.schema import Task

_NEVER = -100.0
"""The logit of a class that no training row has."""


def own_regression(site: Site, task: Task) -> Floats:
    """The outputs for the test rows, with a number in its own units."""
    family, train = FAMILIES[task.labels.regressions[0]], site.shard.train
    features = _features(train, task)
    scaling = Scaling.pooled([ColumnSums.of(features[:, : task.numeric_features])])
    x, test = (
        candidate_values(rows, task, scaling)
        for rows in (features, _features(site.shard.test, task))
    )
    y, held = train.y, np.arange(1)
    if task.classes:
        held, y = np.unique(train.y, return_inverse=True)
    terms = np.ptp(x, axis=0) > 0
    terms[0] = family.has_intercept
    x, totals = x[:, terms], family.totals(y, len(held))
    beta = np.zeros((len(held) - bool(task.classes), x.shape[1]))
    slopes = np.tile(np.arange(x.shape[1]) >= family.has_intercept, len(beta))

    def solve(ridge: float) -> Newton:
        newton = Newton(beta.ravel(), np.where(slopes, ridge, 0.0), family.least_squares)
        while not newton.ending:
            stop_if_cancelled()
            newton.take(family.derivatives(x, y, newton.theta.reshape(beta.shape)))
        return newton

    if beta.size and family.events(totals) != 0:
        if family.has_intercept:
            beta[:, 0] = family.start(totals, len(y))
        with np.errstate(all="ignore"):
            newton, _ = with_chosen_ridge(solve, slopes, len(y), family.least_squares)
        beta = newton.best.theta.reshape(beta.shape) if newton.best else beta
    sums = test[:, terms] @ beta.T
    if not task.classes:
        return sums
    logits = np.full((len(test), task.outputs), _NEVER)
    logits[:, held] = np.column_stack([np.zeros(len(test)), sums])
    return logits


def own_trees(site: Site, task: Task, recipe: OwnTrees, scaling: Scaling | None) -> Floats:
    """The outputs for the test rows, with a number in the units of `scaling`."""
    if (loss := task.labels.boosting(scaling)) is None:
        raise Refusal(f"it has no trees for the target {task.target}")
    train, (fitted, held) = site.shard.train, site.validation_split()
    learner = TreeLearner(train, task, fitted, held)
    bins = Bins.of([_cuts(learner, at, recipe) for at in range(task.numeric_features)], task)
    gradient, _ = loss.derivatives(train.y[fitted], np.zeros((len(fitted), task.outputs)))
    forest = best = Forest.empty(task, loss.best_constant(gradient.mean(axis=0)[loss.grown]))
    lowest = np.inf

    def histograms(grown: int, forest: Forest, nodes: Nodes) -> Integers:
        return learner.sums(forest, grown, nodes, bins, loss)["histograms"]

    for played in range(recipe.rounds + 1):
        stop_if_cancelled()
        bare, roots = planted(forest, loss.grown)
        sums = learner.sums(bare, forest.trees, roots, bins, loss)
        if sums["validation"][1] <= lowest:
            best, lowest = forest, sums["validation"][1]
        if 0 < recipe.patience <= played - best.trees // len(loss.grown):
            break
        asking = partial(histograms, forest.trees)
        forest, _ = grow(bare, sums["histograms"], asking, bins, recipe, recipe.rate)
    return best.outputs(column_values(_features(site.shard.test, task), task))


def _cuts(learner: TreeLearner, column: int, recipe: OwnTrees) -> np.ndarray:
    search = CutSearch(recipe.bins, recipe.min_leaf)
    for step in range(PASSES):
        if len(starts := search.crowded):
            search.add(step, learner.count(np.full(len(starts), column), starts, step))
    return search.cuts()


def _features(part: Part, task: Task) -> np.ndarray:
    return np.concatenate(list(in_blocks(part.x, task.input_shape[0])))
