"""DP-SGD (Abadi et al., 2016), by row or by patient.

Opacus clips and adds the gradients. They come from torch.func and not from Opacus's hooks: the
model then sees each row alone, so none can sway another's gradient, whatever the model's code. The
hooks also fail on ResNet's in-place layers.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fedskew_client.learners.base import PrivateSteps
from fedskew_client.learners.torch.batches import Examples
from fedskew_client.learners.torch.devices import seed_torch
from fedskew_client.learners.torch.failures import explained
from fedskew_client.learners.torch.hooks.base import Hook
from fedskew_client.learners.torch.objectives.base import Objective
from fedskew_client.learners.torch.optimizers import Optimizer
from fedskew_client.learners.torch.training import Diverged
from fedskew_client.refusal import Refusal, stop_if_cancelled
from fedskew_common.queries.training import LocalTraining
from fedskew_common.stats.arrays import Integers

_VALUES_AT_ONCE = 2**23
"""Of the rows' gradients, or of their inputs. A batch of any size is worked through in parts."""
_INSTEAD = {"resnet18": "use --model resnet18-gn"}

Gradients = list[torch.Tensor]
"""For each weight that trains, one gradient a row or patient."""


def check(name: str, model: nn.Module, examples: Examples, objective: Objective) -> None:
    who = f"its model {name!r}"
    if any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in model.modules()):
        instead = _INSTEAD.get(name, "put GroupNorm in its place, as resnet18-gn does")
        raise Refusal(f"{who} has BatchNorm, which mixes rows and so cannot be private; {instead}")
    rows = _Rows(model.train(), examples, objective)
    if any(weight.dtype not in (torch.float32, torch.float64) for weight in rows.weights.values()):
        raise Refusal(f"{who} trains in half precision, which is too coarse to clip; use float32")
    remedy = "private training needs a model that keeps no statistics and branches on no value"
    with explained(f"{who} cannot give each row's own gradient", remedy):
        next(rows.gradients(np.zeros(2, np.int64), 2))


def train(
    hook: Hook,
    examples: Examples,
    groups: Integers | None,
    objective: Objective,
    local: LocalTraining,
    steps: PrivateSteps,
) -> None:
    """Train the hook's model in place."""
    with explained("its model fails in private training"):
        _train(hook, _Rows(hook.model.train(), examples, objective), groups, local, steps)
    if not all(weight.isfinite().all() for weight in hook.model.parameters()):
        raise Diverged("its training diverged; lower the learning rate")


def _train(
    hook: Hook, rows: "_Rows", groups: Integers | None, local: LocalTraining, steps: PrivateSteps
) -> None:
    from opacus.optimizers import DPOptimizer

    weights, draws = list(rows.weights.values()), steps.draws
    clipper = DPOptimizer(
        torch.optim.SGD(weights),
        noise_multiplier=steps.noise,
        max_grad_norm=steps.clip,
        expected_batch_size=None,
        loss_reduction="sum",
    )
    patients = None if groups is None else np.unique(groups, return_inverse=True)[1]
    units = len(rows.examples.labels) if patients is None else int(patients.max()) + 1
    row_values = next(rows.examples.batches(torch.tensor([0]), 1))[0].numel()
    size = max(_VALUES_AT_ONCE // max(sum(w.numel() for w in weights), 64 * row_values), 1)
    hook.before_training(rows.examples)
    optimizer = Optimizer(hook.model, local)
    for _ in range(steps.count):
        stop_if_cancelled()
        seed_torch(draws.seed(), weights[0].device)  # For dropout.
        drawn = np.flatnonzero(draws.uniform(units) < steps.rate)
        for gradients in (
            rows.gradients(drawn, size)
            if patients is None
            else rows.by_patient(patients, drawn, size)
        ):
            for weight, each in zip(weights, gradients, strict=True):
                # Or weights made to overflow on one person would show whether that one is here.
                vars(weight)["grad_sample"] = each.nan_to_num(0, 0, 0)
            clipper.clip_and_accumulate()
        for weight in weights:
            # In float64 and from the site's secret, where Opacus's would be from torch's generator.
            total = torch.from_numpy(draws.normal(tuple(weight.shape))) * (steps.noise * steps.clip)
            if (clipped := vars(weight)["summed_grad"]) is not None:
                total += clipped.cpu()
            # Over the expected batch, as the size of the real one is private too.
            weight.grad = torch.empty_like(weight).copy_(total / (steps.rate * units))
        hook.before_step()
        optimizer.step()
        clipper.zero_grad(set_to_none=True)


@dataclass
class _Rows:
    model: nn.Module
    examples: Examples
    objective: Objective

    @property
    def weights(self) -> dict[str, nn.Parameter]:
        return {name: w for name, w in self.model.named_parameters() if w.requires_grad}

    def gradients(self, positions: Integers, size: int) -> Iterator[Gradients]:
        """Of these rows in order, about `size` at a time."""
        weights = {name: weight.detach().contiguous() for name, weight in self.weights.items()}

        def loss(at: dict[str, torch.Tensor], x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            # Copies, so that nothing which the model notes of a row stays in its buffers.
            buffers = {name: buffer.clone() for name, buffer in self.model.named_buffers()}
            outputs = torch.func.functional_call(self.model, at | buffers, x[None])
            return self.objective.loss(outputs, y[None])

        each = torch.func.vmap(torch.func.grad(loss), (None, 0, 0), randomness="different")
        if len(positions):
            for x, y in self.examples.batches(torch.from_numpy(positions), size):
                yield list(each(weights, x, y).values())

    def by_patient(self, patients: Integers, drawn: Integers, size: int) -> Iterator[Gradients]:
        """The mean over each drawn patient's rows, `size` patients at a time."""
        weights = list(self.weights.values())
        for start in range(0, len(drawn), size):
            some = drawn[start : start + size]
            positions = np.flatnonzero(np.isin(patients, some))
            owners = torch.from_numpy(np.searchsorted(some, patients[positions]))
            owners, done = owners.to(weights[0].device), 0
            sums = [weight.new_zeros(len(some), *weight.shape) for weight in weights]
            for gradients in self.gradients(positions, size):
                for total, each in zip(sums, gradients, strict=True):
                    total.index_add_(0, owners[done : done + len(each)], each)
                done += len(gradients[0])
            counts = owners.bincount()
            yield [total / counts.reshape(-1, *[1] * (total.dim() - 1)) for total in sums]
