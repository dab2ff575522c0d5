"""A toy target, in one file: the label is a count, and the model gives the log of its mean.

FEDSKEW_TARGETS=count=counts:Count FEDSKEW_OBJECTIVES=count=counts:PoissonLoss
"""

import numpy as np
import torch
from scipy.special import xlogy

from fedskew_client.learners.torch.objectives.base import Objective
from fedskew_common.stats.errors import error_of_mean
from fedskew_common.task.scores import Score, Scores
from fedskew_common.task.targets.base import Target


class Count(Target):
    name = "count"
    scores = (
        Score("deviance", "deviance", sign=-1),
        Score("correlation", "correlation", low=-1, high=1, chance=0),
    )
    skill = scores[1]

    def score(self, y, outputs, groups, scaling):
        mean = np.exp(outputs[:, 0].astype(float))
        deviances = 2 * (xlogy(y, y / mean) - y + mean).clip(0)
        return Scores(
            rows=len(y),
            deviance=deviances.mean(),
            correlation=np.corrcoef(y, mean)[0, 1] if np.ptp(y) and np.ptp(mean) else None,
            errors={"deviance": error_of_mean(deviances, groups), "correlation": len(y) ** -0.5},
        )

    def knows_nothing(self, labels):
        return [np.log(labels.mean[0])], "always answering the mean count"

    def predictions(self, outputs, scaling):
        return {"prediction": np.exp(outputs[:, 0])}


class PoissonLoss(Objective):
    def labels(self, y):
        return torch.tensor(y, dtype=torch.float32)

    def loss(self, outputs, labels):
        log_mean = outputs[:, 0]
        return (labels.xlogy(labels) - labels * log_mean - labels + log_mean.exp()).mean()
