"""A model's scores on one site's rows, and their average over sites."""

from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedskew_common.base.schema import Schema

Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=10**9)]
Loss = Annotated[float, Field(ge=0, le=1e39)]


class Scores(Schema):
    """A score is None where it is undefined, or where the site withholds it."""

    rows: Count
    accuracy: Fraction
    balanced_accuracy: Fraction | None = None
    """Mean recall over the classes that the site holds."""
    f1: Fraction | None = None
    """Mean F1 over the classes that the site holds or the model predicts there."""
    kappa: Annotated[float, Field(ge=-1, le=1)] | None = None
    auroc: Fraction | None = None
    """For two classes, where the site holds both."""
    loss: Loss | None = None
    noise_scale: float = Field(default=0, ge=0, le=1e12)
    """Of the Laplace noise that the site added to its accuracy."""


def score(
    truth: NDArray[np.int64],
    predicted: NDArray[np.int64],
    loss: float | None = None,
    margins: NDArray[Any] | None = None,
) -> Scores:
    """Score predictions. With two classes, `margins` grow with the odds of class 1."""
    classes = int(max(truth.max(), predicted.max())) + 1
    held = np.bincount(truth, minlength=classes)
    answered = np.bincount(predicted, minlength=classes)
    correct = np.bincount(truth[truth == predicted], minlength=classes)
    rows, seen = len(truth), held + answered > 0
    by_chance = int(held @ answered)
    room = rows**2 - by_chance
    return Scores(
        rows=rows,
        accuracy=correct.sum() / rows,
        balanced_accuracy=np.mean(correct[held > 0] / held[held > 0]),
        f1=np.mean(2 * correct[seen] / (held + answered)[seen]),
        kappa=(rows * int(correct.sum()) - by_chance) / room if room else None,
        auroc=None if margins is None else _auroc(margins[truth == 1], margins[truth == 0]),
        loss=loss,
    )


def _auroc(positives: NDArray[Any], negatives: NDArray[Any]) -> float | None:
    if not len(positives) or not len(negatives):
        return None
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives, "left")
    below_or_tied = np.searchsorted(ordered, positives, "right")
    return float(np.mean(below + below_or_tied) / 2 / len(ordered))


def mean_scores(sites: Iterable[Scores]) -> dict[str, float | None]:
    """Each score's mean, weighted by test rows, over the sites where it is defined.

    Beside them, the worst accuracy and the spread of accuracies.
    """
    reports = list(sites)
    means: dict[str, float | None] = {}
    for name in ("accuracy", "balanced_accuracy", "f1", "kappa", "auroc", "loss"):
        known = [site for site in reports if getattr(site, name) is not None]
        rows = sum(site.rows for site in known)
        means[name] = sum(getattr(s, name) * s.rows for s in known) / rows if rows else None
    accuracies = [site.accuracy for site in reports]
    return means | {"worst_accuracy": min(accuracies), "accuracy_spread": float(np.std(accuracies))}
