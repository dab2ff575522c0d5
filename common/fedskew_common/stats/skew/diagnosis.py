"""From what the clients reported to a verdict: is it skew, what kind, and who?"""

import numpy as np

from fedskew_common.base.schema import Schema
from fedskew_common.stats.skew import chance, sentences
from fedskew_common.stats.skew.evidence import Evidence, Mask, Matrix
from fedskew_common.stats.skew.kinds import Kind, find_cause, sizes_differ
from fedskew_common.stats.skew.metrics import (
    Floats,
    join_niro,
    niro_quantity,
    paper_advice,
    relative_range,
)
from fedskew_common.stats.skew.signals import LEVEL, Signals
from fedskew_common.stats.skew.structure import find_groups, find_outliers


class Diagnosis(Schema):
    dataskew: float
    """The median of `by_origin`."""
    interval: tuple[float, float]
    """Where 95% of repeats would fall, with other test rows and origins."""
    noise_floor: float | None
    """The Dataskew that identical clients of these sizes stay below 95% of the time."""
    skewed: bool
    """Whether the clients' rows come from different distributions. Sizes alone do not count."""
    p_value: float
    """How seldom identical clients look so different; it errs high. `skewed` is p <= 0.01."""
    kinds: list[Kind]
    undecided: list[Kind]
    """Kinds that the evidence can neither show nor rule out."""
    outliers: list[str]
    dataskew_without_outliers: float | None
    groups: list[list[str]]
    """Clients whose models transfer to one another. Each outlier stands alone."""
    niro: float | None
    niro_label: float | None
    niro_quantity: float
    by_origin: dict[str, float]
    accuracy: dict[str, dict[str, float]]
    """By origin, then by client."""
    balanced_accuracy: dict[str, dict[str, float | None]]
    paper_advice: str
    summary: list[str]
    """What was found and what to do next, in plain sentences."""
    warnings: list[str]


def diagnose(evidence: Evidence, seed: int) -> Diagnosis:
    """The seed moves only the noise floor and the interval, which are simulated."""
    matrix = Matrix.of(evidence)
    by_origin = relative_range(matrix.accuracy)
    value = float(np.median(by_origin))
    floor = chance.noise_floor(matrix, seed)
    signals = Signals.of(matrix, matrix.everyone)
    skewed = signals.p_value <= LEVEL

    odd = find_outliers(matrix, signals)
    rest = Signals.of(matrix, ~odd)
    cause = find_cause(matrix, rest)
    kinds = cause.kinds
    if sizes_differ(matrix):
        kinds.append("quantity")
    if odd.any():
        kinds.append("outlier")
    clusters = find_groups(matrix, ~odd) if rest.p_value <= LEVEL else [~odd]
    groups = sorted(matrix.names(cluster) for cluster in clusters)
    without = _dataskew_among(matrix, ~odd) if odd.any() else None

    quantity = niro_quantity(matrix.rows)
    label = None
    if not np.isnan(matrix.concentration).any():
        label = float(np.average(matrix.concentration, weights=matrix.rows))

    return Diagnosis(
        dataskew=value,
        interval=chance.interval(matrix, signals.accuracy, value, seed),
        noise_floor=floor,
        skewed=skewed,
        p_value=signals.p_value,
        kinds=kinds,
        undecided=cause.undecided,
        outliers=matrix.names(odd),
        dataskew_without_outliers=without,
        groups=groups + [[name] for name in matrix.names(odd)],
        niro=None if label is None else join_niro(label, quantity),
        niro_label=label,
        niro_quantity=quantity,
        by_origin=dict(zip(matrix.origins, by_origin.tolist(), strict=True)),
        accuracy=_cells(matrix, matrix.accuracy),
        balanced_accuracy=_cells(matrix, matrix.balanced),
        paper_advice=paper_advice(value, len(matrix.clients)),
        summary=[
            sentences.verdict(skewed, value, floor),
            *sentences.outliers(matrix.names(odd), without, rest.p_value <= LEVEL),
            *sentences.cause(cause),
            *sentences.groups(groups),
            *sentences.sizes(matrix),
            *sentences.shared_imbalance(skewed, label),
            sentences.next_step(matrix, cause, bool(odd.any()), len(groups)),
        ],
        warnings=sentences.warnings(matrix),
    )


def _dataskew_among(matrix: Matrix, kept: Mask) -> float | None:
    """Leaves the others' models out too, unless no other model traveled."""
    accuracy = matrix.accuracy[:, kept]
    usable = (~np.isnan(accuracy)).sum(axis=1) > 1
    own = usable & ~matrix.home[:, ~kept].any(axis=1)
    chosen = own if own.any() else usable
    return float(np.median(relative_range(accuracy[chosen]))) if chosen.any() else None


def _cells(matrix: Matrix, scores: Floats) -> dict[str, dict[str, float | None]]:
    return {
        origin: {
            client: None if np.isnan(score) else float(score)
            for client, score, reported in zip(matrix.clients, row, accuracy, strict=True)
            if not np.isnan(reported)
        }
        for origin, row, accuracy in zip(matrix.origins, scores, matrix.accuracy, strict=True)
    }
