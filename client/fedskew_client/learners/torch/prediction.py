"""A saved model's probabilities for new rows."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedskew_client.data import Rows
from fedskew_client.learners.torch.batches import Inputs
from fedskew_client.learners.torch.models import build_model, layout_of, load_weights
from fedskew_client.learners.torch.training import logits_of
from fedskew_client.refusal import Refusal
from fedskew_common.base.errors import InputError
from fedskew_common.models.weights import ModelCard, SavedModel


def open_model(path: Path) -> tuple[nn.Module, ModelCard]:
    if not path.is_file():
        raise InputError(f"There is no model at {path}. `fedskew train --out DIR` writes one.")
    saved = SavedModel.load(path)
    if saved.card is None:
        raise InputError(f"{path} has weights but no task. Give a model from `fedskew train`.")
    try:
        model = build_model(saved.card.model, saved.card.task)
    except Refusal as refusal:
        raise InputError(f"This machine cannot run {path}: {refusal}.") from refusal
    shapes = {name: array.shape for name, array in saved.weights.items()}
    if shapes != {tensor.name: tensor.shape for tensor in layout_of(model)}:
        raise InputError(
            f"{path} does not fit the model {saved.card.model!r} that is installed here. Install"
            " the version of it that the sites trained."
        )
    load_weights(model, saved.weights)
    return model, saved.card


def probabilities(
    model: nn.Module, card: ModelCard, rows: Rows, device: torch.device
) -> NDArray[np.float64]:
    logits = logits_of(model.to(device), Inputs(rows, device), card.scaling)
    return logits.double().softmax(dim=1).numpy()
