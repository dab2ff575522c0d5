"""The models that a job can name: the built-in ones, and those that the site has registered."""

import inspect
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from fedskew_client.learners.torch.architectures import BUILT_IN
from fedskew_client.learners.torch.devices import seed_torch
from fedskew_client.refusal import Refusal
from fedskew_common.base.plugins import find_plugins, load_plugin
from fedskew_common.models.weights import Layout, Tensor, Weights
from fedskew_common.task.schema import Task

log = logging.getLogger(__name__)

_LENET_SIZES = ((28, 28), (32, 32))


def model_name(wish: str, task: Task) -> str:
    if wish != "auto":
        return wish
    if len(task.input_shape) != 3:
        return "mlp"
    return "lenet" if task.input_shape[1:] in _LENET_SIZES else "cnn"


def build_model(name: str, task: Task, seed: int = 0) -> nn.Module:
    """On the CPU, so that a seed gives the same weights whatever device trains them."""
    if name not in BUILT_IN:
        return _own_model(name, task, seed)
    seed_torch(seed)
    return BUILT_IN[name](task)


def check_model(name: str, model: nn.Module, rows: torch.Tensor, classes: int) -> None:
    """Try it on a few rows, so that a misfit stops a job at its start and says why."""
    with _scrubbed("its models cannot be listed"):
        shadowed = name in BUILT_IN and name in find_plugins("models")
    if shadowed:
        raise Refusal(f"its own model {name!r} has the name of a built-in one; rename it")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise Refusal(f"its model {name!r} has no parameters to train")
    with _scrubbed(f"its model {name!r} fails on rows of shape {tuple(rows.shape[1:])}"):
        logits = model.eval()(rows.cpu())
    if not isinstance(logits, torch.Tensor):
        gives = f"a {type(logits).__name__}"
    elif logits.shape != (len(rows), classes):
        gives = f"shape {tuple(logits.shape)} for {len(rows)} rows"
    else:
        return
    raise Refusal(
        f"its model {name!r} gives {gives}; it must give a tensor of logits, {classes} a row,"
        " one for each class"
    )


def _own_model(name: str, task: Task, seed: int) -> nn.Module:
    with _scrubbed("its models cannot be listed"):
        registered = find_plugins("models")
    if name not in registered:
        raise Refusal(
            f"it has no model {name!r} (it has {', '.join([*BUILT_IN, *registered])}); install the"
            " model's package there, or set FEDSKEW_MODELS"
        )
    with _scrubbed(f"its model {name!r} cannot be imported"):
        build = load_plugin(registered[name])
    if isinstance(build, nn.Module):
        raise Refusal(f"its model {name!r} is already built; register its class, or a function")
    # After the import, which may draw random numbers, but only the first time.
    seed_torch(seed)
    with _scrubbed(f"its model {name!r} cannot be built"):
        model = build(task=task) if "task" in inspect.signature(build).parameters else build()
    if not isinstance(model, nn.Module):
        raise Refusal(f"its model {name!r} is a {type(model).__name__}, not a torch.nn.Module")
    return model


@contextmanager
def _scrubbed(what: str) -> Iterator[None]:
    """The text of a plug-in's error may quote data or paths, so only the site's log has it."""
    try:
        yield
    except Exception as error:
        log.exception("%s", what)
        raise Refusal(f"{what} ({type(error.__cause__ or error).__name__}); see its log") from error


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
