"""One private step, against gradients that plain autograd takes one row at a time."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from fedskew_client.guard.draws import Draws
from fedskew_client.learners.base import PrivateSteps
from fedskew_client.learners.torch import dp_sgd
from fedskew_client.learners.torch.batches import Examples, Inputs
from fedskew_client.learners.torch.hooks.base import Hook
from fedskew_client.learners.torch.models import build_model
from fedskew_client.learners.torch.objectives.classes import CrossEntropy
from fedskew_client.refusal import Refusal
from fedskew_common.base.errors import ShardError
from fedskew_common.queries.training import LocalTraining
from fedskew_common.task.schema import Task

IMAGES = Task(kind="image", size=(16, 16), channels=3, classes=["a", "b"])
PIXELS = np.random.default_rng(0).integers(256, size=(9, 16, 16, 3), dtype=np.uint8)
LABELS = np.arange(9) % 2


def examples_of(x, y):
    return Examples(Inputs(x, torch.device("cpu")), torch.tensor(y), 2, None)


def flat(tensors):
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def step(model, x, y, groups=None, *, rate=1, noise=1e-12, clip=1, key=0):
    """The gradient that one step descends."""
    trained, local = copy.deepcopy(model), LocalTraining(lr=1, momentum=0)
    steps = PrivateSteps(1, rate, noise, clip, Draws(bytes([key]) * 32))
    dp_sgd.train(Hook(trained), examples_of(x, y), groups, CrossEntropy(), local, steps)
    return flat(model.parameters()) - flat(trained.parameters())


def by_hand(model, x, y, groups, clip):
    clipped = []
    for unit in np.unique(groups):
        rows = torch.from_numpy(np.flatnonzero(groups == unit))
        inputs, labels = next(examples_of(x, y).batches(rows, len(rows)))
        loss = nn.functional.cross_entropy(model(inputs), labels)
        gradient = flat(torch.autograd.grad(loss, list(model.parameters())))
        clipped.append(gradient * min(1, clip / gradient.norm()))
    return torch.stack(clipped).mean(0)


@pytest.mark.parametrize("groups", [None, np.array([7, 3, 7, 7, 0, 7, 7, 3, 5])])
@pytest.mark.parametrize("clip", [0.1, 1000])
def test_a_step_is_the_mean_clipped_gradient_of_the_rows_or_patients(groups, clip, monkeypatch):
    monkeypatch.setattr(
        dp_sgd, "_VALUES_AT_ONCE", 100_000
    )  # Two rows, so that patients span parts.
    model = build_model("lenet", IMAGES)
    expected = by_hand(model, PIXELS, LABELS, np.arange(9) if groups is None else groups, clip)
    found = step(model, PIXELS, LABELS, groups, clip=clip)
    assert (found - expected).norm() < 1e-3 * expected.norm()


def test_the_noise_has_the_deviation_that_was_paid_for_even_when_nobody_is_drawn():
    model = build_model("lenet", IMAGES)
    noise = step(model, PIXELS, LABELS, rate=1e-9, noise=3, clip=1e-9) * 9
    assert noise.std() == pytest.approx(3, rel=0.02)
    assert noise.mean() == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("rows_each", [1, 2])
def test_each_is_drawn_by_itself_and_the_sum_is_over_the_expected_batch(rows_each):
    model, units = nn.Linear(400, 2, bias=False), 400
    nn.init.zeros_(model.weight)
    groups = np.arange(units).repeat(rows_each)
    x, y = np.eye(units, dtype=np.float32)[groups], np.zeros(len(groups), np.int64)
    sizes = []
    for key in range(5):
        moved = step(model, x, y, groups if rows_each > 1 else None, rate=0.25, key=key)[units:]
        assert moved[moved > 1e-6].numpy() == pytest.approx(0.5 / 100)
        sizes.append(int((moved > 1e-6).sum()))
    assert len(set(sizes)) > 1
    assert np.mean(sizes) == pytest.approx(100, abs=12)


def test_a_row_that_overflows_moves_the_sum_no_more_than_any_other():
    model, x = nn.Linear(2, 2), np.random.default_rng(0).normal(size=(9, 2)).astype(np.float32)
    nn.init.constant_(model.weight, 10)
    rest = 8 * step(model, x[:8], LABELS[:8])
    x[8] = 3e38
    assert (9 * step(model, x, LABELS) - rest).norm() <= 1.001


class Centring(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(0))


class Remembering(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("seen", torch.zeros(2))

    def forward(self, x):
        self.seen += x.sum(0)
        return super().forward(x)


def test_a_model_can_neither_mix_rows_nor_keep_them():
    x = np.random.default_rng(0).normal(size=(9, 2)).astype(np.float32)
    model = Centring(2, 2)
    expected = by_hand(model, x, LABELS, np.arange(9), 1)
    assert step(model, x, LABELS).numpy() == pytest.approx(expected.numpy(), abs=1e-5)
    with pytest.raises(ShardError, match="keeps no statistics"):
        dp_sgd.check("own", Remembering(), examples_of(x, LABELS), CrossEntropy())
    bare = nn.Sequential(nn.BatchNorm1d(2, affine=False), nn.Linear(2, 2))
    with pytest.raises(Refusal, match=r"BatchNorm.*GroupNorm"):
        dp_sgd.check("own", bare, examples_of(x, LABELS), CrossEntropy())


@pytest.mark.slow
def test_the_model_that_is_offered_in_place_of_batchnorm_trains():
    with pytest.raises(Refusal, match=r"BatchNorm.*use --model resnet18-gn"):
        dp_sgd.check("resnet18", build_model("resnet18", IMAGES), None, None)
    model, x, y = build_model("resnet18-gn", IMAGES), PIXELS[:2], LABELS[:2]
    dp_sgd.check("resnet18-gn", model, examples_of(x, y), CrossEntropy())
    expected = by_hand(model, x, y, np.arange(2), 1)
    assert (step(model, x, y) - expected).norm() < 0.02 * expected.norm()
