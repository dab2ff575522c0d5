"""Rows for which a model's answer should not be trusted."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest

import numpy as np

from fedskew_client.data.shard import Rows, RuledOut
from fedskew_client.learners.families.base import in_blocks
from fedskew_common.models.weights import ModelCard
from fedskew_common.stats.arrays import Floats, Mask
from fedskew_common.stats.scaling import Scaling
from fedskew_common.task.fitting import feature_names

FAR = 5
"""Standard deviations from the training mean. No site tells its least or its greatest value."""


def doubts_about(rows: Rows, card: ModelCard, ruled_out: Iterable[RuledOut]) -> dict[int, str]:
    """By position, what is wrong with each doubtful row of a table."""
    if card.task.kind != "table":
        return {}
    found: dict[int, list[str]] = defaultdict(list)
    for cells in ruled_out:
        for row, text in zip_longest(cells.rows.tolist(), map(repr, cells.written), fillvalue="it"):
            found[int(row)].append(f"{cells.column} counts as missing: {text} is {cells.why}")
    names, numbers, start = feature_names(card.task), card.task.numeric_features, 0
    columns = len(card.task.columns)
    for block in in_blocks(rows, len(names)):
        x = block[:, :numbers].astype(np.float64)
        filled = (~np.isnan(x)).sum(axis=1) + block[:, numbers:].sum(axis=1, dtype=np.int64)
        for row in np.flatnonzero(2 * filled < columns).tolist():
            some = f"{columns - filled[row]} of the {columns} columns are blank"
            found[start + row].append(some if filled[row] else "every column is blank")
        if scaling := card.scaling:
            for row, at in np.argwhere(_far(x, scaling)).tolist():
                found[start + row].append(
                    f"{names[at][0]} is {x[row, at]:g}, far from training's mean of"
                    f" {scaling.mean[at]:.4g} (deviation {scaling.std[at]:.4g})"
                )
        start += len(block)
    return {row: "; ".join(found[row]) for row in sorted(found)}


def about_risk(time: float) -> str:
    return (
        f"The risk is that of the event by the time {time:g}. It rests on the baseline hazard of"
        " all the sites together, and one site's own may be far from that."
    )


def _far(x: Floats, scaling: Scaling) -> Mask:
    mean, deviation = np.array(scaling.mean), np.array(scaling.std)
    unknown = (mean == 0) & (deviation == 1)  # Every site withheld its sums.
    # Only a column of 0 and 1 has this variance, and its rarer value is far from the mean.
    yes_or_no = np.isclose(deviation**2, mean * (1 - mean)) & ((x == 0) | (x == 1))
    far: Mask = (np.abs(x - mean) > FAR * deviation) & ~unknown & ~yes_or_no
    return far
