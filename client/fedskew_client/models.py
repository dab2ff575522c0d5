"""The models that a job can name. Each is a function from a task to a module that gives logits."""

import math
from collections.abc import Callable

import torch
from torch import nn

from fedskew_client.refusal import Refusal
from fedskew_common.task import Task
from fedskew_common.weights import Layout, Tensor, Weights

ModelBuilder = Callable[[Task], nn.Module]

_LENET_SIZES = ((28, 28), (32, 32))


def lenet(task: Task) -> nn.Module:
    """The Dataskew paper's model."""
    if task.kind != "image" or min(task.input_shape[1:]) < 16:
        raise Refusal("lenet needs images of at least 16 x 16; try the model auto")
    channels, *size = task.input_shape
    flat = 16 * math.prod(((side - 4) // 2 - 4) // 2 for side in size)
    # Pooling before ReLU gives the paper's function with a quarter of the ReLUs.
    return _channels_last(
        *(nn.Conv2d(channels, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
        *(nn.Linear(flat, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()),
        nn.Linear(84, len(task.classes)),
    )


def cnn(task: Task) -> nn.Module:
    """For images of any size: halves them until they are at most 4 x 4."""
    if task.kind != "image":
        raise Refusal("cnn needs images; try the model auto")
    channels, height, width = task.input_shape
    layers: list[nn.Module] = []
    while max(height, width) > 4:
        filters = 32 if layers else 16
        convolution = nn.Conv2d(channels, filters, 3, padding=1)
        # torch's default shrinks the signal at each layer, and a deep stack then learns nothing.
        nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
        layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
        channels, height, width = filters, math.ceil(height / 2), math.ceil(width / 2)
    return _channels_last(*layers, *_dense(channels * height * width, len(task.classes)))


def mlp(task: Task) -> nn.Module:
    return nn.Sequential(*_dense(math.prod(task.input_shape), len(task.classes)))


def logistic(task: Task) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(task.input_shape), len(task.classes)))


def _channels_last(*layers: nn.Module) -> nn.Module:
    """Pooling is several times quicker in this memory layout."""
    model: nn.Module = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model


def _dense(features: int, classes: int) -> list[nn.Module]:
    return [nn.Flatten(), nn.Linear(features, 64), nn.ReLU(), nn.Linear(64, classes)]


BUILT_IN: dict[str, ModelBuilder] = {"lenet": lenet, "cnn": cnn, "mlp": mlp, "logistic": logistic}


def model_name(wish: str, task: Task) -> str:
    if wish != "auto":
        return wish
    if task.kind == "table":
        return "mlp"
    return "lenet" if task.size in _LENET_SIZES else "cnn"


def build_model(name: str, task: Task, seed: int = 0) -> nn.Module:
    """On the CPU, so that a seed gives the same weights whatever device trains them."""
    if name not in BUILT_IN:
        raise Refusal(f"it has no model {name!r} (it has {', '.join(BUILT_IN)})")
    torch.manual_seed(seed)
    return BUILT_IN[name](task)


def layout_of(model: nn.Module) -> Layout:
    parameters = dict(model.named_parameters(remove_duplicate=False))
    return [
        Tensor(
            name=name,
            shape=tuple(tensor.shape),
            dtype=str(tensor.dtype).removeprefix("torch."),
            buffer=name not in parameters,
        )
        for name, tensor in model.state_dict().items()
    ]


def weights_of(model: nn.Module) -> Weights:
    return {name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}


def load_weights(model: nn.Module, weights: Weights) -> None:
    """Tensors that `weights` lacks keep their values."""
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, False)
