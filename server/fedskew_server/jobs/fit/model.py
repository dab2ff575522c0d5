"""A regression as a saved model, of the family that `learners.families.regression` reads."""

import numpy as np

from fedskew_common.models.regression import feature_spans
from fedskew_common.models.weights import ModelCard, SavedModel
from fedskew_common.stats.arrays import Floats
from fedskew_server.jobs.fit.estimates import Solution

_NEVER = -100.0
"""The logit of a class that no row had."""


def saved_model(solution: Solution) -> SavedModel:
    design, task = solution.design, solution.design.task
    features, numbers = task.input_shape[0], task.numeric_features
    effects = np.zeros((len(design.candidates), design.equations))
    effects[design.slopes] = solution.theta[:, design.intercepts :].T
    slopes, blanks = effects[1 : 1 + features], effects[1 + features :]

    # A blank category has no feature set, so its effect goes into the intercept. Where the fit had
    # no blanks to learn that from, it is the mean over the rows, as for a blank number.
    moved = np.zeros(design.equations)
    for column, span in list(enumerate(feature_spans(task).values()))[numbers:]:
        mean = design.held[1:][span] @ slopes[span] / design.rows
        effect = blanks[column] if design.held[1 + features + column] else mean
        slopes[span] -= effect
        moved += effect

    def outputs(values: Floats, absent: float = 0) -> Floats:
        """From one number for each equation, to one for each of the task's outputs."""
        if not design.classes:
            return values
        wide = np.full((*values.shape[:-1], task.outputs), absent, np.float64)
        wide[..., design.classes[0]], wide[..., design.classes[1:]] = 0, values
        return wide

    intercepts = solution.theta[:, : design.intercepts]
    if design.intercepts:
        common = (solution.shares * intercepts).sum(axis=1) + moved
    else:  # So that the log hazard of the mean row is 0.
        common = -design.held[1 + numbers :][: features - numbers] @ slopes[numbers:] / design.rows
        common -= design.held[1 + features :][:numbers] @ blanks[:numbers] / design.rows
    weights = {"coefficients": outputs(slopes), "intercept": outputs(common, _NEVER)}
    if blanks[:numbers].any():
        weights["blanks"] = outputs(blanks[:numbers])
    own = [at for at in range(len(design.own_intercepts)) if solution.estimated[at]]
    if own:
        weights["site_intercepts"] = outputs(intercepts.T[own] + moved, _NEVER)
    card = ModelCard(
        model=design.family.name,
        family="regression",
        task=task.shared(),
        scaling=design.scaling,
        positive=design.positive,
        link=design.family.link,
        sites=[design.own_intercepts[at] for at in own],
    )
    return SavedModel(weights, card)
