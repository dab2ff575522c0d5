"""One site: its shard, warm in memory, and its answer to each request."""

import logging
import time
from collections.abc import Hashable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fedskew_client.data import Shard, hold_out, read_shard, stamp
from fedskew_client.learners.torch import training
from fedskew_client.learners.torch.batches import Examples, Inputs
from fedskew_client.learners.torch.compressor import Compressor
from fedskew_client.learners.torch.devices import describe_device
from fedskew_client.learners.torch.hooks import Hook, find_hook
from fedskew_client.learners.torch.loaders import load_shard
from fedskew_client.learners.torch.models import (
    build_model,
    check_model,
    layout_of,
    load_weights,
    model_name,
    weights_of,
)
from fedskew_client.learners.torch.run_state import RunStates
from fedskew_client.refusal import Refusal
from fedskew_common import __version__
from fedskew_common.base.names import kept_model
from fedskew_common.models.weights import (
    MAX_MODEL_BYTES,
    ModelCard,
    SavedModel,
    Weights,
    layout_bytes,
)
from fedskew_common.queries.messages import (
    Describe,
    Description,
    Evaluate,
    Initialize,
    Setup,
    Train,
    Trained,
)
from fedskew_common.specs import VALIDATION_SHARE
from fedskew_common.stats.scaling import ColumnSums
from fedskew_common.stats.skew import concentration, effective_groups
from fedskew_common.task.schema import Task
from fedskew_common.task.scores import Scores

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Loaded:
    stamp: Hashable
    shard: Shard
    train: Inputs
    test: Inputs


class Site:
    def __init__(
        self,
        name: str,
        data: Path,
        task: Task | None,
        device: torch.device,
        state: Path,
        public: Path | None = None,
    ) -> None:
        """`public` is a shard that every site holds, for strategies that mix it in."""
        self.name = name
        self.device = device
        self.state = state
        self._data = data
        self._task = task
        self._runs = RunStates(state / "runs")
        self._compressor = Compressor(state / "unsent")
        self._loaded: _Loaded | None = None
        self._public = Site(name, public, task, device, state) if public else None

    @property
    def shard(self) -> Shard:
        return self._load().shard

    def describe(self, request: Describe) -> Description:
        # Every job starts here, so a changed file is noticed between jobs and never within one.
        if self._loaded and self._loaded.stamp != stamp(self._data):
            log.info("The shard has changed; reading it again", extra={"client": self.name})
            self._loaded = None
        shard, task = self.shard, self._task_for(request.setup)
        name = model_name(request.setup.model, task)
        model = build_model(name, task)
        _, rows = next(self._load().train.batches(torch.tensor([0, 0]), 2, None))
        check_model(name, model, rows, len(task.classes))
        layout = layout_of(model)
        if layout_bytes(layout) > MAX_MODEL_BYTES:
            raise Refusal(f"{name} is over the limit of {MAX_MODEL_BYTES >> 20} MB for this task")
        labels = np.concatenate([shard.train.y, shard.test.y])
        groups = shard.test.groups
        return Description(
            name=self.name,
            device=describe_device(self.device),
            versions={"fedskew": __version__, "torch": torch.__version__, "flwr": version("flwr")},
            task=task.shared(),
            model=name,
            layout=layout,
            train_rows=len(shard.train),
            test_rows=len(shard.test),
            test_groups=len(shard.test) if groups is None else effective_groups(groups),
            concentration=concentration(np.bincount(labels, minlength=len(task.classes))),
            column_sums=_column_sums(shard),
        )

    def initialize(self, request: Initialize) -> Weights:
        return weights_of(self._model(request.setup, request.seed))

    def train(
        self, request: Train, received: dict[str, Weights]
    ) -> tuple[Trained, dict[str, Weights]]:
        started = time.perf_counter()
        hook = self._hook(request, received, request.model_seed)
        examples = self._examples(request.setup, "train", request.holdout)
        steps, loss = training.train(hook, examples, request.local, request.seed)
        if request.half and hook.keeps_state:
            self._runs.save(request.half, hook.state)
        arrays = hook.reply()
        if request.compression:
            layout = [tensor for tensor in layout_of(hook.model) if tensor.name in arrays["model"]]
            arrays |= self._compressor.shrink(
                request.compression, layout, received["model"], arrays["model"]
            )
        seconds = time.perf_counter() - started
        trained = Trained(rows=len(examples.labels), steps=steps, loss=loss, seconds=seconds)
        return trained, arrays

    def evaluate(self, request: Evaluate, received: dict[str, Weights]) -> Scores:
        setup, hook = request.setup, self._hook(request, received)
        hook.before_evaluation()
        if request.local:
            own = self._examples(setup, "train", request.holdout)
            training.train(Hook(hook.model), own, request.local, request.seed)
        if request.keep:
            task = self._task_for(setup).shared()
            card = ModelCard(model=model_name(setup.model, task), task=task, scaling=setup.scaling)
            SavedModel(weights_of(hook.model), card).save(kept_model(self.state, request.keep))
        return training.evaluate(hook.model, self._examples(setup, request.part, request.holdout))

    def _load(self) -> _Loaded:
        if self._loaded is None:
            before = stamp(self._data)
            if self._task and self._task.reading.loader:
                shard = load_shard(self._data, self._task)
            else:
                shard = read_shard(self._data, self._task)
            for warning in shard.warnings:
                log.warning(warning, extra={"client": self.name})
            parts = Inputs(shard.train.x, self.device), Inputs(shard.test.x, self.device)
            self._loaded = _Loaded(before, shard, *parts)
        return self._loaded

    def _task_for(self, setup: Setup) -> Task:
        task = self.shard.task
        if task.numbered and setup.classes and setup.classes > len(task.classes):
            return task.widened(setup.classes)
        return task

    def _model(self, setup: Setup, seed: int) -> nn.Module:
        task = self._task_for(setup)
        return build_model(model_name(setup.model, task), task, seed)

    def _hook(self, request: Train | Evaluate, received: dict[str, Weights], seed: int = 0) -> Hook:
        model = self._model(request.setup, seed)
        load_weights(model, received.get("model", {}))
        model.to(self.device)
        if request.half is None:
            return Hook(model)
        hook = find_hook(request.half.hook)
        state = self._runs.load(request.half) if hook.keeps_state else {}
        public = self._public_examples(request.setup) if hook.needs_public else None
        return hook(model, request.half.params, received, state, public)

    def _examples(self, setup: Setup, which: str, holdout: bool = False) -> Examples:
        loaded = self._load()
        part = loaded.shard.test if which == "test" else loaded.shard.train
        inputs, y = loaded.test if which == "test" else loaded.train, part.y
        if which == "validation" or (which == "train" and holdout):
            kept, held = hold_out(y, part.groups, VALIDATION_SHARE, "validation")
            chosen = held if which == "validation" else kept
            if not len(chosen):
                raise Refusal("it has too few rows to hold some out for validation")
            inputs, y = inputs.subset(torch.from_numpy(chosen)), y[chosen]
        labels = torch.tensor(y, device=self.device)
        return Examples(inputs, labels, len(self._task_for(setup).classes), setup.scaling)

    def _public_examples(self, setup: Setup) -> Examples:
        if self._public is None:
            raise Refusal("it has no public shard; give it one with --public")
        setup = setup.model_copy(update={"classes": len(self._task_for(setup).classes)})
        if self._public._task_for(setup).shared() != self._task_for(setup).shared():
            raise Refusal("its public shard does not fit the task")
        return self._public._examples(setup, "train")


def _column_sums(shard: Shard) -> ColumnSums | None:
    if shard.task.kind != "table" or not isinstance(shard.train.x, np.ndarray):
        return None
    return ColumnSums.of(shard.train.x[:, : shard.task.numeric_features])
