"""Who differs: single odd clients, and groups whose models transfer to one another."""

import numpy as np
import scipy

from fedskew_common.stats.skew.evidence import Mask, Matrix
from fedskew_common.stats.skew.metrics import Floats
from fedskew_common.stats.skew.signals import LEVEL, Signal, Signals, pooled

FAR = 4.0
"""Standard deviations between an outlier and the rest."""
MAX_OUTLIERS = 50
MAX_GROUPS = 10
STRONG_SILHOUETTE = 0.7
FEW_UNITS = 20
"""With fewer test rows, an accuracy can be off by more than 0.2 by chance."""


def find_outliers(matrix: Matrix, signals: Signals) -> Mask:
    """Set the oddest client aside, again and again, and keep the most that all stand far apart."""
    clients = len(matrix.clients)
    aside, outliers = ~matrix.everyone, ~matrix.everyone
    for _ in range(min(max(clients // 3, int(clients > 2)), MAX_OUTLIERS)):
        if signals.p_value > LEVEL:
            break
        aside[np.where(aside, -1, _oddness(signals)).argmax()] = True
        signals = Signals.of(matrix, ~aside)
        if _far(signals)[aside].all():
            outliers = aside.copy()
    if outliers.sum() > 2 and _transfers_within(matrix, outliers):
        return ~matrix.everyone
    return outliers


def find_groups(matrix: Matrix, among: Mask) -> list[Mask]:
    """Cluster clients by how each model scores on them. One group, unless clusters are clear."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import cdist

    judged = among & (matrix.test_units >= FEW_UNITS)
    if judged.sum() < 4:
        return [among]
    centre = pooled(matrix.accuracy, matrix.test_units, matrix.noise_scale, among)
    profiles = np.where(np.isnan(matrix.accuracy), centre, matrix.accuracy).T
    distances = cdist(profiles[judged], profiles[judged])
    tree = linkage(profiles[judged], "ward")
    cuts = [fcluster(tree, count, "maxclust") - 1 for count in range(2, MAX_GROUPS + 1)]
    best = max(cuts, key=lambda cut: _silhouette(distances, cut))
    if _silhouette(distances, best) < STRONG_SILHOUETTE:
        return [among]
    centres = [profiles[judged][best == group].mean(axis=0) for group in range(best.max() + 1)]
    nearest = cdist(profiles, centres).argmin(axis=1)
    nearest[judged] = best
    groups = [among & (nearest == group) for group in range(len(centres))]
    return groups if any(_transfers_within(matrix, group) for group in groups) else [among]


def _oddness(signals: Signals) -> Floats:
    """A client on which models fail as a rule comes before one that only some models notice."""
    scores = [np.abs(signal.z_against_others) for signal in (signals.accuracy, signals.balanced)]
    as_a_rule: Floats = np.maximum(scores[0][-1], scores[1][-1])
    if as_a_rule[signals.accuracy.pool].max() >= FAR:
        return as_a_rule
    return np.asarray(np.vstack([*scores, np.abs(signals.labels.z_against_others)]).max(axis=0))


def _far(signals: Signals) -> Mask:
    """Clients far beyond both their own sampling error and the spread of the pooled ones."""
    scores = signals.accuracy, signals.balanced
    if signals.p_value > LEVEL:
        far = _beyond(signals.labels, FAR)[0]
        for signal in scores:
            beyond = _beyond(signal, FAR)
            far |= beyond[-1] | (beyond[:-1] & signals.home).any(axis=0)
        return np.asarray(far)
    # Where all clients differ, some are bound to be extreme. Only failing models count, and the
    # bar is Student's, since the spread is estimated from few clients.
    pool = signals.accuracy.pool
    bar = max(FAR, -scipy.special.stdtrit(pool.sum() - 1, LEVEL / 2 / len(pool)))
    return np.asarray(np.any([_beyond(s, bar)[-1] & (s.gap[-1] < 0) for s in scores], axis=0))


def _beyond(signal: Signal, spreads: float) -> Mask:
    wide = np.abs(signal.gap) >= spreads * signal.spread[:, None]
    return np.asarray(wide & (np.abs(signal.z) >= FAR) & (signal.freedom > 0)[:, None])


def _transfers_within(matrix: Matrix, group: Mask) -> bool:
    """Whether the group's models do clearly better on its other members than outside it."""
    models = matrix.home[:, group].any(axis=1, keepdims=True)
    scored = models & ~matrix.home & ~np.isnan(matrix.accuracy)
    inside, outside = matrix.accuracy[scored & group], matrix.accuracy[scored & ~group]
    if not len(inside) or not len(outside):
        return False
    error = np.sqrt(0.25 / matrix.test_units[group].sum() + 0.25 / matrix.test_units[~group].sum())
    return bool(inside.mean() - outside.mean() > 2 * error)


def _silhouette(distances: Floats, cut: np.ndarray) -> float:
    """Rousseeuw's mean silhouette, or 0 for a cut that leaves a client alone."""
    members = np.eye(cut.max() + 1, dtype=bool)[cut]
    sizes = members.sum(axis=0)
    if len(sizes) < 2 or sizes.min() < 2:
        return 0.0
    mean_distance = distances @ members / (sizes - members)
    within, nearest = mean_distance[members], np.where(members, np.inf, mean_distance).min(axis=1)
    return float(np.mean((nearest - within) / np.maximum(within, nearest).clip(1e-12)))
