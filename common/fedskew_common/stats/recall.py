"""How far balanced accuracy may be off, for a server that does not know a site's class counts."""

import math


def balanced_accuracy_error(
    value: float, rows: int, classes: int, concentration: float | None
) -> float:
    """The largest standard error that class shares of this concentration allow.

    With n_k rows in each of K classes, the variance is the sum of r_k (1 - r_k) / n_k over K^2.
    Over all recalls r_k with this mean, that is at most the sum of 1 / (4 n_k) over K^2, less
    (value - 1/2)^2 / rows. For even classes this is the variance of a plain share.
    """
    common = _lopsided_counts(rows, classes, concentration)
    # Any other class may have a single row, which hardly shows in the concentration.
    unseen = 0 if concentration == 1 else max(min(classes, rows) - len(common), 0)
    inverses = sum(1 / max(count, 1) for count in common)
    worst = max((inverses + lone) / (len(common) + lone) ** 2 for lone in range(unseen + 1))
    level = (rows * value + 0.5) / (rows + 1)
    return math.sqrt(max(worst / 4 - (level - 0.5) ** 2 / rows, level * (1 - level) / rows))


def _lopsided_counts(rows: int, classes: int, concentration: float | None) -> list[float]:
    """The fewest classes with this concentration, one as small as can be. Exact for two."""
    if concentration is None:
        return [rows]
    squares = (1 + (classes - 1) * concentration) / classes
    fewest = math.ceil(1 / squares - 1e-9)
    if fewest == 1:
        return [rows]
    smallest = (1 - math.sqrt(max((fewest - 1) * (fewest * squares - 1), 0))) / fewest
    return [rows * smallest, *[rows * (1 - smallest) / (fewest - 1)] * (fewest - 1)]
