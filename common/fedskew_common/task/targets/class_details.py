"""The scores of classes in detail: their standard errors, and for two classes those of risks."""

import math

import numpy as np
import scipy

from fedskew_common.stats import risks
from fedskew_common.stats.arrays import Floats, Integers, Mask, ratio
from fedskew_common.stats.errors import error_of_sum
from fedskew_common.stats.recall import balanced_accuracy_error
from fedskew_common.stats.risk_bins import bounded, cells_of
from fedskew_common.stats.small_cells import too_small
from fedskew_common.task.assessment import Assessment, Focus
from fedskew_common.task.scores import Score, Scores

POOLED_AUROC = Score("pooled_auroc", "pooled AUROC", high=1, chance=0.5)
OBSERVED = Score("observed", "observed share", high=1, percent=True)
EXPECTED = Score("expected", "mean predicted risk", high=1, percent=True)
BRIER = Score("brier", "Brier score", sign=-1, high=1)
INTERCEPT = Score("calibration_intercept", "calibration intercept", low=-math.inf)
SLOPE = Score("calibration_slope", "calibration slope", low=-math.inf)
SENSITIVITY = Score("sensitivity", "sensitivity", high=1, percent=True)
SPECIFICITY = Score("specificity", "specificity", high=1, percent=True)
RISK_SCORES = (BRIER, SENSITIVITY, SPECIFICITY, OBSERVED, EXPECTED, INTERCEPT, SLOPE)


def answer_influences(truth: Integers, predicted: Integers) -> dict[str, Floats]:
    """Each row's influence on balanced accuracy, macro F1 and kappa, by the delta method."""
    rows, classes = len(truth), int(max(truth.max(), predicted.max())) + 1
    right = (truth == predicted).astype(np.float64)
    held, answered, correct = (
        np.bincount(of, weights, classes).astype(np.float64)
        for of, weights in ((truth, None), (predicted, None), (truth, right))
    )
    recall, both = ratio(correct, held), held + answered
    f1_share = ratio(2 * correct, both**2)
    # A small class's rows lie too near their own recall, and a lone row could have gone either way.
    off_recall = (right - recall[truth]) / np.sqrt(held * np.maximum(held - 1, 1))[truth]
    influences = {
        "balanced_accuracy": np.where(held[truth] > 1, off_recall, 0.5) / np.count_nonzero(held),
        "f1": (2 * right / both[truth] - f1_share[truth] - f1_share[predicted])
        / np.count_nonzero(both),
    }
    if (chance := held @ answered / rows**2) < 1:
        kappa = (right.mean() - chance) / (1 - chance)
        moves = right - (1 - kappa) * (answered[truth] + held[predicted]) / rows
        influences["kappa"] = (moves - moves.mean()) / (1 - chance) / rows
    return influences


def with_risks(
    scores: Assessment, event: Mask, log_odds: Floats, groups: Integers | None, focus: Focus
) -> Assessment:
    """With the scores of the predicted risks. Neither class has too few rows to tell of."""
    log_odds, values = bounded(log_odds), scores.model_dump()
    found = {"auroc": risks.auroc(event, log_odds)} | _risk_scores(event, log_odds, focus)
    values["cells"] = [
        cells_of(log_odds[rows], focus.min_cell, focus.most_cells) for rows in (~event, event)
    ]
    errors, effects = dict(scores.errors), {}
    for name, score in found.items():
        if score:
            values.setdefault(name, score.value)
            errors[name] = error_of_sum(score.influence, groups)
            if groups is not None and (by_row := error_of_sum(score.influence, None)):
                effects[name] = (errors[name] / by_row) ** 2
    return Assessment(**values | {"errors": errors, "design_effects": effects})


def risk_bands(log_odds: Floats, focus: Focus) -> Integers:
    """From 0 to 3. Rates count the rows either side of the threshold, and accuracy of even odds."""
    return np.asarray(2 * (log_odds >= scipy.special.logit(focus.threshold)) + (log_odds > 0))


def _risk_scores(event: Mask, log_odds: Floats, focus: Focus) -> dict[str, risks.Influenced | None]:
    risk, right = (
        scipy.special.expit(log_odds),
        (log_odds >= scipy.special.logit(focus.threshold)) == event,
    )
    found = {
        OBSERVED.name: risks.mean_of(event.astype(np.float64)),
        EXPECTED.name: risks.mean_of(risk),
        BRIER.name: risks.mean_of((risk - event) ** 2),
        INTERCEPT.name: risks.calibration_intercept(event, log_odds),
        SLOPE.name: risks.calibration_slope(event, log_odds),
    }
    for score, among in ((SENSITIVITY, event), (SPECIFICITY, ~event)):
        if not too_small(np.bincount(risk_bands(log_odds[among], focus)), focus.min_cell).any():
            found[score.name] = risks.mean_of(right.astype(np.float64), among)
    return found


def approximate_errors(
    scores: Scores, classes: int, concentration: float | None
) -> dict[str, float]:
    """By row, for a server that knows how uneven a site's classes are, but not their counts."""
    rows, errors = scores.rows, {}
    for name in ("balanced_accuracy", "f1"):
        if (value := getattr(scores, name)) is not None:
            errors[name] = balanced_accuracy_error(value, rows, classes, concentration)
    if scores.kappa is not None and scores.accuracy is not None:
        # Cohen's (1960). At a kappa of 1, only the classes tell how much room chance leaves.
        squares = (1 + (classes - 1) * (concentration or 0)) / classes
        room = (1 - scores.accuracy) / (1 - scores.kappa) if scores.kappa < 1 else 1 - squares
        level = (rows * scores.accuracy + 0.5) / (rows + 1)
        errors["kappa"] = math.sqrt(level * (1 - level) / rows) / max(room, 1 / rows)
    if scores.auroc is not None and concentration is not None:
        # Hanley and McNeil's (1982), with the two classes alike as in Newcombe (2006).
        rarer = max(rows * (1 - math.sqrt(concentration)) / 2, 1)
        area = (rarer * scores.auroc + 0.5) / (rarer + 1)
        shared = (rows / 2 - 1) * ((1 - area) / (2 - area) + area / (1 + area))
        errors["auroc"] = math.sqrt(area * (1 - area) * (1 + shared) / rarer / max(rows - rarer, 1))
    return errors
