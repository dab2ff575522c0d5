"""Cox's partial likelihood (Cox, 1972) with Efron's ties (1977), for survival.

A row is compared only with others of its batch, and so of its site. That is the model stratified by
site, and no time has to leave.
"""

import numpy as np
import torch
from torch import nn

from fedskew_client.learners.torch.objectives.base import Objective
from fedskew_common.task.targets.base import Labels

_RAREST = 0.05  # With rarer events, the one batch that has one would take too long a step.


class CoxLoss(Objective):
    def labels(self, y: Labels) -> torch.Tensor:
        """Only the order of the times counts, and float32 keeps that of their ranks."""
        ranks = np.unique(y[:, 1], return_inverse=True)[1]
        return torch.tensor(np.column_stack([y[:, 0], ranks]), dtype=torch.float32)

    def loss(self, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """For each event that the federation has in as many rows.

        Dividing by the batch's own events would give a site with few as much say as one with many.
        """
        share = max(self.scaling.mean[0], _RAREST) if self.scaling and self.scaling.mean[0] else 1
        return negative_log_likelihood(outputs[:, 0], labels) / (share * len(labels))


def negative_log_likelihood(risk: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    latest_first, order = (-labels[:, 1]).sort(stable=True)
    event, risk = labels[order, 0], risk[order] - risk.detach().max()
    start, end = (
        torch.searchsorted(latest_first, latest_first, right=end) for end in (False, True)
    )

    def before(values: torch.Tensor) -> torch.Tensor:
        return nn.functional.pad(values.cumsum(0), (1, 0))

    hazard, events = risk.exp(), before(event)
    event_hazard = before(hazard * event)
    # Of d tied events, the kth leaves k/d of their hazard out of the rows at risk.
    gone = (events[:-1] - events[start]) / (events[end] - events[start]).clamp(min=1)
    at_risk = before(hazard)[end] - gone * (event_hazard[end] - event_hazard[start])
    return (event * (at_risk.clamp(min=1e-30).log() - risk)).sum()
