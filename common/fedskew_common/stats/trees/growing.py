"""Growing one round's trees level by level, from the histograms of their nodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from fedskew_common.base.schema import Schema
from fedskew_common.models.forest import MAX_DEPTH, Forest, Nodes
from fedskew_common.stats.arrays import Floats, Integers, Mask
from fedskew_common.stats.trees.histograms import CURVATURE, GRADIENT, MAX_BINS, ROWS, UNIT, Bins

MAX_ROUNDS = 2_000
_LEAST_GAIN = 1e-6  # Less than this is rounding.


class Limits(Schema):
    depth: int = Field(4, ge=1, le=MAX_DEPTH)
    """The most splits between a tree's root and a leaf."""
    min_leaf: int = Field(5, ge=1, le=10**9)
    """The least rows in a leaf, and in a number's bin, over all sites."""
    min_weight: float = Field(1, ge=0, le=10**9)
    """The least sum of the loss's curvature in a leaf."""
    l2: float = Field(1, ge=0, le=10**9)
    """Shrinks the values of small leaves."""


class TreeParams(Limits):
    bins: int = Field(64, ge=2, le=MAX_BINS)
    """The most bins of a numeric column."""
    patience: int = Field(10, ge=0, le=MAX_ROUNDS)
    """Stop after this many rounds with no lower validation loss. 0 holds no rows out."""


@dataclass(frozen=True)
class Splits:
    """The best for each of some nodes."""

    gain: Floats
    """Twice the fall in the loss, to second order; -inf where no split is allowed."""
    bin: Integers
    missing_left: Mask
    left: Integers
    """The sums of the rows that go left."""


def best_splits(histograms: Integers, bins: Bins, limits: Limits) -> Splits:
    """A number splits at a cut, and a category from all others. Missing values try both sides."""
    nodes, column, last = np.arange(len(histograms)), bins.column, bins.starts + bins.sizes - 1
    whole = bins.totals(histograms)[:, :1]
    below = histograms.cumsum(axis=1)
    below -= (below - histograms)[:, bins.starts][:, column]
    known = np.where((column < len(bins.cuts))[:, None], below, histograms)
    left = np.stack([known, known + histograms[:, last][:, column]], axis=2)
    sides = left, whole[:, :, None] - left
    allowed = np.logical_and(*(_may_be_leaf(side, limits) for side in sides))
    allowed[:, last] = False
    scores = np.where(allowed, _score(sides[0], limits) + _score(sides[1], limits), -np.inf)
    at, way = np.divmod(scores.reshape(len(nodes), -1).argmax(axis=1), 2)
    chosen, whole = left[nodes, at, way], whole[:, 0]
    # With no missing value to learn from, a later one goes the way that most rows went.
    none_missing = histograms[nodes, last[column[at]], ROWS] == 0
    missing_left = np.where(none_missing, 2 * chosen[:, ROWS] > whole[:, ROWS], way == 1)
    return Splits(scores[nodes, at, way] - _score(whole, limits), at, missing_left, chosen)


def planted(forest: Forest, outputs: list[int]) -> tuple[Forest, Nodes]:
    """With a bare root for each of these outputs; and those roots."""
    roots = forest.nodes + np.arange(len(outputs), dtype=np.int32)
    return forest.with_leaves(len(roots)).extended(root=roots, output=outputs), roots


def grow(
    forest: Forest,
    histograms: Integers,
    histograms_of: Callable[[Forest, Nodes], Integers],
    bins: Bins,
    limits: Limits,
    rate: float,
) -> tuple[Forest, Floats]:
    """`forest` was just planted, and `histograms` are of its new roots.

    Returns it with those trees grown, and the gain of each of their nodes.
    """
    first = forest.nodes - len(histograms)
    nodes, sums = np.arange(first, forest.nodes), bins.totals(histograms)[:, 0]
    gains = np.zeros(len(nodes))
    for level in range(1, limits.depth + 1):
        best = best_splits(histograms, bins, limits)
        if not (split := best.gain > _LEAST_GAIN).any():
            break
        parents, at, left = nodes[split], best.bin[split], best.left[split]
        children = forest.nodes + np.arange(2 * len(parents), dtype=np.int32).reshape(-1, 2)
        forest = forest.with_leaves(children.size)  # A copy, so the earlier one stays as it was.
        forest.column[parents], forest.threshold[parents] = bins.column[at], bins.threshold[at]
        forest.missing_left[parents], forest.left[parents] = (
            best.missing_left[split],
            children[:, 0],
        )
        gains[parents - first] = best.gain[split]
        gains = np.append(gains, np.zeros(children.size))
        pairs = np.stack([left, sums[parents - first] - left], axis=1)
        sums = np.concatenate([sums, pairs.reshape(-1, 3)])
        divisible = pairs[:, :, ROWS].max(axis=1) >= 2 * limits.min_leaf
        if level == limits.depth or not divisible.any():
            break
        # Only the smaller child is asked for. Its sibling is what is left of their parent.
        by_size = np.take_along_axis(children, pairs[:, :, ROWS].argsort(axis=1, kind="stable"), 1)
        smaller, larger = by_size[divisible].T
        asked = histograms_of(forest, smaller)
        nodes = np.concatenate([smaller, larger])
        histograms = np.concatenate([asked, histograms[split][divisible] - asked])
    steps = -rate * sums[:, GRADIENT] / _stiffness(sums, limits)
    value = np.append(forest.value[:first], np.where(gains > 0, 0, steps)).astype(np.float32)
    return replace(forest, value=value), gains


def _may_be_leaf(sums: Integers, limits: Limits) -> Mask:
    enough = sums[..., ROWS] >= limits.min_leaf
    return np.asarray(enough & (sums[..., CURVATURE] >= limits.min_weight * UNIT))


def _stiffness(sums: Integers, limits: Limits) -> Floats:
    return np.asarray(np.maximum(sums[..., CURVATURE] + limits.l2 * UNIT, 1.0))


def _score(sums: Integers, limits: Limits) -> Floats:
    return np.asarray(sums[..., GRADIENT].astype(np.float64) ** 2 / _stiffness(sums, limits) / UNIT)
