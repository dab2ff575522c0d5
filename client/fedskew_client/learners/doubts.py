"""Rows for which a model's answer should not be trusted."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest

import numpy as np

from fedskew_client.data.shard import Rows, RuledOut
from fedskew_client.learners.families.base import in_blocks
from fedskew_common.base.text import listed
from fedskew_common.models.forest import column_values, ordered_columns
from fedskew_common.models.weights import ModelCard
from fedskew_common.stats.arrays import Floats, Mask
from fedskew_common.stats.scaling import Scaling
from fedskew_common.task.fitting import feature_names
from fedskew_common.task.schema import Task

FAR = 5
"""Standard deviations from the training mean. A model does not know the least or greatest value."""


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


def about_columns(rows: Rows, task: Task) -> list[str]:
    """A column with no value at all moves every answer, and may have been lost on the way."""
    if task.kind != "table":
        return []
    seen = np.zeros(len(task.columns), bool)
    for block in in_blocks(rows, task.input_shape[0]):
        seen |= ~np.isnan(column_values(block, task)).all(axis=0)
    blank = [c.name for c, has in zip(ordered_columns(task), seen, strict=True) if not has]
    return [f"No row has a value under {listed(blank)}, which the model uses."] if blank else []


def about_risk(time: float) -> str:
    return (
        f"The risk is that of the event by the time {time:g}. It rests on one baseline hazard for"
        " all rows, and a site's own may be far from that."
    )


def _far(x: Floats, scaling: Scaling) -> Mask:
    mean, deviation = np.array(scaling.mean), np.array(scaling.std)
    unknown = (mean == 0) & (deviation == 1)  # Every site withheld its sums.
    # Only a column of 0 and 1 has this variance, and its rarer value is far from the mean.
    yes_or_no = np.isclose(deviation**2, mean * (1 - mean)) & ((x == 0) | (x == 1))
    far: Mask = (np.abs(x - mean) > FAR * deviation) & ~unknown & ~yes_or_no
    return far
