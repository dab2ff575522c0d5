"""The options that all jobs share, added to a command's own."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from fedskew.cli.app import Device, Json, Seed, Server


def _option(kind: Any, description: str, *flags: str, metavar: str | None = None) -> Any:
    """Left out, it is None, and the job's spec supplies the default."""
    return Annotated[kind | None, typer.Option(*flags, help=description, metavar=metavar)], None


WHERE = {
    "server": (Server, None),
    "shards": _option(Path, "Run a local federation, one client a shard.", metavar="DIR"),
    "label": _option(str, "With --shards: the tables' label column.", metavar="COLUMN"),
    "task": _option(Path, "With --shards: a task file.", metavar="FILE"),
    "public": _option(Path, "With --shards: a public shard, for shared-data.", metavar="PATH"),
    "device": (Device, "auto"),
    "workers": _option(int, "With --shards: how many processes train."),
}
OUTPUT = {
    "out": _option(Path, "Write the result, and any model, here.", metavar="DIR"),
    "as_json": (Json, False),
}
SETTINGS = {
    "seed": (Seed, 0),
    "model": _option(str, "lenet, cnn, mlp, logistic, resnet18, resnet18-gn, or a site's own."),
    "start": _option(
        str, "Starting weights: a safetensors file or a hub's name.", metavar="WEIGHTS"
    ),
    "epochs": _option(int, "Local epochs.  [default: 5]"),
    "min_steps": _option(int, "Least local steps.  [default: 300 to measure, else 0]"),
    "batch_size": _option(int, "[default: 32]"),
    "optimizer": _option(str, "sgd or adam.  [default: sgd]"),
    "lr": _option(float, "Local learning rate.  [default: 0.01]"),
    "momentum": _option(float, "Of SGD.  [default: 0.9]"),
    "weight_decay": _option(float, "[default: 0]"),
    "class_weighted": _option(bool, "Weight the loss by each class's rarity.", "--class-weighted"),
    "deadline": _option(float, "Seconds that clients have to answer.  [default: 600]"),
    "quorum": _option(float, "The share of clients that must answer.  [default: 0.5]"),
    "wait": _option(float, "Seconds to wait for too few clients.  [default: 120]"),
    "min_clients": _option(int, "Wait for this many clients before starting."),
}


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `**options` with the shared ones, where typer will see them."""
    signature = inspect.signature(command)
    own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default) in (WHERE | OUTPUT | SETTINGS).items()
    ]
    command.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in [*own, *shared]}
    return command
