"""A saved network's outputs for new rows."""

from pathlib import Path

import torch

from fedskew_client.data.shard import Rows
from fedskew_client.learners.torch.batches import Inputs
from fedskew_client.learners.torch.devices import choose_device
from fedskew_client.learners.torch.models import build_model, layout_of, load_weights
from fedskew_client.learners.torch.training import outputs_of
from fedskew_client.refusal import Refusal
from fedskew_common.base.errors import InputError
from fedskew_common.models.weights import SavedModel
from fedskew_common.stats.arrays import Floats


def saved_outputs(path: Path, saved: SavedModel, rows: Rows, device: str) -> Floats:
    # Building a model seeds torch, which must not disturb the caller's own draws.
    with torch.random.fork_rng(devices=[]):
        try:
            return _outputs(path, saved, rows, choose_device(device))
        except Refusal as refusal:
            raise InputError(f"This machine cannot run {path}: {refusal}.") from refusal


def _outputs(path: Path, saved: SavedModel, rows: Rows, device: torch.device) -> Floats:
    card = saved.card
    assert card
    model = build_model(card.model, card.task)
    shapes = {name: array.shape for name, array in saved.weights.items()}
    if shapes != {tensor.name: tensor.shape for tensor in layout_of(model)}:
        raise InputError(
            f"{path} does not fit the model {card.model!r} that is installed here. Install"
            " the version of it that the sites trained."
        )
    load_weights(model, saved.weights)
    outputs = outputs_of(model.to(device), Inputs(rows, device), card.scaling)
    if outputs.shape != (wanted := (len(rows), card.task.outputs)):
        raise Refusal(f"its model gives shape {tuple(outputs.shape)}, and must give {wanted}")
    return outputs.double().numpy()
