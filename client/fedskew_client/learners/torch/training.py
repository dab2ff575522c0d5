"""Local training and evaluation."""

import torch
from torch import nn

from fedskew_client.learners.torch.batches import Examples, Inputs
from fedskew_client.learners.torch.devices import seed_torch
from fedskew_client.learners.torch.hooks.base import Hook
from fedskew_client.learners.torch.objectives.base import Objective
from fedskew_client.learners.torch.optimizers import Optimizer
from fedskew_client.refusal import Refusal
from fedskew_common.queries.training import LocalTraining
from fedskew_common.stats.scaling import Scaling

_EVALUATION_VALUES = 2**18  # A batch of about this many input values stays in cache.


def train(
    hook: Hook, examples: Examples, objective: Objective, local: LocalTraining, seed: int
) -> tuple[int, float]:
    """Train the hook's model in place. Returns the number of steps and their mean loss."""
    model, labels = hook.model.train(), examples.labels
    seed_torch(seed, labels.device)
    hook.before_training(examples)
    optimizer = Optimizer(model, local)
    criterion = objective.criterion(examples, local)
    # Summed on the device: reading each step's loss would make a GPU wait.
    total = torch.zeros((), device=labels.device)
    epochs = steps = 0
    while epochs < local.epochs or steps < local.min_steps:
        for x, y in examples.batches(hook.epoch_order(len(labels)), local.batch_size):
            optimizer.clear_gradients()
            loss = hook.loss(x, y, criterion)
            loss.backward()
            hook.before_step()
            optimizer.step()
            total += loss.detach()
            steps += 1
        epochs += 1
    if not (total.isfinite() and all(weight.isfinite().all() for weight in model.parameters())):
        raise Refusal("its training diverged; lower the learning rate")
    hook.after_training(steps, lambda other: train(other, examples, objective, local, seed))
    return steps, max(total.item() / steps, 0)


@torch.inference_mode()
def outputs_of(model: nn.Module, inputs: Inputs, scaling: Scaling | None) -> torch.Tensor:
    model.eval()
    order = torch.arange(len(inputs))
    _, first = next(inputs.batches(order[:1], 1, scaling))
    size = max(_EVALUATION_VALUES // first.numel(), 16)
    return torch.cat([model(x) for _, x in inputs.batches(order, size, scaling)]).float().cpu()
