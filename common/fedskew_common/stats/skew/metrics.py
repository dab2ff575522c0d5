"""Dataskew (Haller et al., IEEE DASC 2023) and NIRo (Gupta and Mitra, ICLR 2024 Tiny Papers)."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedskew_common.base.errors import InputError
from fedskew_common.stats.arrays import Floats

PAPER_CLIENTS = 10
PAPER_LOW, PAPER_HIGH = 0.5, 2.0


def dataskew(accuracies: Iterable[float]) -> float:
    """(highest - lowest) / mean of one model's accuracies, one for each client.

    The value lies between 0 and the number of clients. Fractions and percentages give the same
    value. Equal accuracies give 0, even when all of them are 0.
    """
    values = _numbers(accuracies, 1, "accuracies", "a list with one number for each client")
    return float(relative_range(values / (values.max() or 1)))


def niro(class_counts: ArrayLike) -> float:
    """The non-IID ratio, from 0 to 1, of a table of row counts (clients x classes).

    It measures the distance from even labels and equal sizes, so identical clients with
    imbalanced labels score above 0.
    """
    counts = _counts(class_counts, 2, "a table with a row for each client, a column for each class")
    sizes = counts.sum(axis=1)
    if not sizes.all():
        raise InputError(f"class_counts: client {sizes.argmin()} has no rows. Leave it out.")
    terms = np.array([concentration(row) for row in counts])
    return join_niro(float(np.average(terms, weights=sizes)), niro_quantity(sizes))


def concentration(class_counts: ArrayLike) -> float:
    """One client's term of NIRo's label part: 0 for even labels, 1 for a single class.

    Give a count for every class of the task, zeros included.
    """
    counts = _counts(class_counts, 1, "a list with one count for each class")
    if not counts.any():
        raise InputError("class_counts: the client has no rows. Leave it out.")
    classes = len(counts)
    if classes == 1:
        return 0.0
    squares = np.square(counts / counts.sum() - 1 / classes).sum()
    return min(1.0, float(squares * classes / (classes - 1)))


def niro_quantity(sizes: Floats) -> float:
    """The variance of the sizes, over that of the most lopsided split of the same rows."""
    clients, spare = len(sizes), sizes.sum() - len(sizes)
    if clients == 1 or spare == 0:
        return 0.0
    return min(1.0, float((sizes / spare).var() * clients**2 / (clients - 1)))


def join_niro(label: float, quantity: float) -> float:
    return (label**2 + quantity**2) / (label + quantity) if label + quantity else 0.0


def relative_range(accuracies: Floats) -> Floats:
    """Dataskew along the last axis, passing over NaN."""
    mean = np.nanmean(accuracies, axis=-1)
    spread = np.nanmax(accuracies, axis=-1) - np.nanmin(accuracies, axis=-1)
    return np.asarray(spread / np.where(mean > 0, mean, 1))


def paper_advice(value: float, clients: int) -> str:
    """What the Dataskew paper recommends at this value."""
    if value < PAPER_LOW:
        advice = "Below 0.5 the paper advises FedAvg or FedOpt."
    elif value < PAPER_HIGH:
        advice = "From 0.5 to 2 the paper is undecided, and leans to FedMedian."
    else:
        advice = "From 2 up the paper advises FedProx with a small mu."
    if clients == PAPER_CLIENTS:
        return advice
    shift = "higher" if clients > PAPER_CLIENTS else f"lower, and cannot pass {clients}"
    return (
        f"{advice} Its thresholds are for ten clients: with {clients}, the same skew reads {shift}."
    )


def _numbers(given: Any, dimensions: int, name: str, shape: str) -> Floats:
    try:
        values = np.array(given if hasattr(given, "shape") else list(given), dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {shape}.") from None
    if values.ndim != dimensions or not values.size or isinstance(given, str | bytes | dict):
        raise InputError(f"{name} must be {shape}.")
    if not np.isfinite(values).all() or (values < 0).any():
        raise InputError(f"{name} must be finite and not negative. Leave out missing clients.")
    return values


def _counts(given: ArrayLike, dimensions: int, shape: str) -> Floats:
    counts = _numbers(given, dimensions, "class_counts", shape)
    if (counts != counts.round()).any():
        raise InputError("class_counts must be whole numbers of rows, not shares.")
    return counts
