"""Labelling new rows or images with a trained model."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedskew_client.data import Rows, read_inputs
from fedskew_client.data.arrays import checked_rows, fitted
from fedskew_client.data.fixing import Fixing, refuse_with_loader
from fedskew_client.data.mended import mended_rows
from fedskew_client.data.owner import as_its_site
from fedskew_client.learners import neural_learner
from fedskew_client.learners.families import family_of
from fedskew_client.refusal import Refusal
from fedskew_common.base.errors import InputError
from fedskew_common.models.weights import model_path, open_model
from fedskew_common.task.fixes import Fix
from fedskew_common.task.schema import Task, load_task

log = logging.getLogger(__name__)


def predict(
    model: str | Path,
    data: Any,
    *,
    task: str | Path | Task | None = None,
    fix: str | Path | None = None,
    site: str | None = None,
    device: str = "auto",
) -> pd.DataFrame:
    """For each row of `data`, its `prediction`: the class, the number, or the log hazard.

    With classes there is also a probability `p(CLASS)` for each.

    `model` is a trained model's file or folder. `data` is a path, a data frame or an array. The
    model carries its task; of `task`, only `reading` is used, which says how a file is saved.
    `fix` is a site's file of fixes, and `site` chooses a section of `task`.
    """
    path = model_path(model)
    saved, card = open_model(path)
    own, fixes, doubts = as_its_site(
        Path(data) if isinstance(data, str | Path) else None,
        load_task(Path(task)) if isinstance(task, str | Path) else task,
        Path(fix) if fix else None,
        site,
    )
    for doubt in doubts:
        log.warning(doubt)
    reading = own.reading if own else card.task.reading
    rows, index = _inputs(data, card.task.model_copy(update={"reading": reading}), fixes)
    if not len(rows):
        raise InputError("There are no rows to predict for.")
    try:
        outputs = family_of(card)(card, saved.weights, device).outputs(rows)
    except Refusal as refusal:
        raise InputError(f"This machine cannot run {path}: {refusal}.") from refusal
    if (lost := ~np.isfinite(outputs.max(axis=1))).any():
        raise InputError(
            f"The model overflows on the input {index[lost.argmax()]}. Check its values."
        )
    return pd.DataFrame(card.task.labels.predictions(outputs, card.label_scaling), index)


def _inputs(data: Any, task: Task, fixes: list[Fix]) -> tuple[Rows, pd.Index]:
    if isinstance(data, str | Path):
        rows, names = _read(Path(data), task, fixes)
        return rows, pd.Index(names, name="input")
    if isinstance(data, pd.DataFrame):
        return _frame_rows(data, task, fixes), data.index
    x = np.asarray(data)
    if task.kind != "tensor":
        x = fitted(checked_rows(x, "The data"), task, "The data")
        x = mended_rows(x, task, fixing := Fixing(task, fixes, "The data"), "The data")
        for cells in fixing.ruled_out:
            log.warning(cells)
    elif x.shape[1:] == task.input_shape and x.dtype.kind in "biuf":
        refuse_with_loader(fixes)
        x = x.astype(np.float32 if x.dtype.kind == "f" else np.int64)
    else:
        raise InputError(f"The model takes rows of shape {task.input_shape}, not {x.shape[1:]}.")
    return x, pd.RangeIndex(len(x))


def _read(path: Path, task: Task, fixes: list[Fix]) -> tuple[Rows, list[str]]:
    if task.reading.loader:
        refuse_with_loader(fixes)
        return neural_learner().load_inputs(path, task)
    if task.kind == "tensor":
        raise InputError(
            "This model was trained on a loader's tensors, so new data must go through that"
            " loader. Give the task file that names it, with --task."
        )
    return read_inputs(path, task, fixes)


def _frame_rows(frame: pd.DataFrame, task: Task, fixes: list[Fix]) -> Rows:
    """Through the reader that training used, so that every cell means what it did there."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data frame.csv")
        # With a column of positions, a row with no values is not taken for a blank line.
        frame.reset_index(drop=True).to_csv(path, index_label="position in the data frame")
        as_saved = {"encoding": "utf-8", "decimal": None, "header": []}
        task = task.model_copy(update={"reading": task.reading.model_copy(update=as_saved)})
        return read_inputs(path, task, fixes)[0]
