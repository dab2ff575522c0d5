"""Which of a clustered training's models suits a site that took no part in it."""

import math
from pathlib import Path

import torch

from fedskew_client.learners.torch.batches import Examples, Inputs
from fedskew_client.learners.torch.prediction import open_model
from fedskew_client.learners.torch.training import evaluate
from fedskew_client.site import Site
from fedskew_common.base.errors import InputError
from fedskew_common.task.schema import Task
from fedskew_common.task.scores import Scores


def score_groups(
    folder: Path, data: Path, task: Task | None, device: torch.device
) -> dict[str, Scores]:
    """Each group's scores on the shard's training part, lowest loss first."""
    models = {path.stem: open_model(path) for path in sorted(folder.glob("group-*.safetensors"))}
    if not models:
        raise InputError(
            f"{folder} holds no group's model. `fedskew train --strategy clustered --out DIR`"
            " writes them."
        )
    _, card = next(iter(models.values()))
    task = card.task.model_copy(update={"reading": task.reading}) if task else card.task
    part = Site("new", data, task, device, folder).shard.train
    labels = torch.tensor(part.y, device=device)
    examples = Examples(Inputs(part.x, device), labels, len(task.classes), card.scaling)
    scores = {name: evaluate(model.to(device), examples) for name, (model, _) in models.items()}
    return dict(
        sorted(scores.items(), key=lambda item: math.inf if item[1].loss is None else item[1].loss)
    )
