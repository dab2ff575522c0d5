import copy

import pytest
import torch

from fedskew_client.learners.torch.models import build_model
from fedskew_client.learners.torch.optimizers import Optimizer
from fedskew_common.queries.training import LocalTraining
from fedskew_common.task.schema import Task


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({}, lambda weights: torch.optim.SGD(weights, 0.01, 0.9)),
        (
            {"momentum": 0, "weight_decay": 0.1},
            lambda w: torch.optim.SGD(w, 0.01, weight_decay=0.1),
        ),
        ({"optimizer": "adam", "lr": 1e-4}, lambda weights: torch.optim.Adam(weights, 1e-4)),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_steps_equal_torchs_own_optimizers(settings, reference, channels):
    ours = build_model(
        "lenet", Task(kind="image", classes=["a", "b"], size=(16, 16), channels=channels)
    )
    ours.register_parameter("unused", torch.nn.Parameter(torch.ones(1)))
    theirs = copy.deepcopy(ours)
    optimizers = Optimizer(ours, LocalTraining(**settings)), reference(theirs.parameters())
    x, y = torch.rand(8, channels, 16, 16), torch.arange(8) % 2
    for _ in range(3):
        optimizers[0].clear_gradients()
        optimizers[1].zero_grad()
        for model, optimizer in zip((ours, theirs), optimizers, strict=True):
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-6, rtol=1e-5)
