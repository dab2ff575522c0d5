"""Following a job in the terminal, and keeping what it leaves."""

import itertools
import json
from pathlib import Path
from typing import Any

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
)

from fedskew.cli.app import stderr
from fedskew.cli.show import show_result
from fedskew.coordinator import Coordinator
from fedskew.local import LocalFederation
from fedskew_common.errors import InputError
from fedskew_common.files import write_text
from fedskew_common.results import Job, JobEvent


def check_out(out: Path | None) -> None:
    """Before the work, so that it is not lost for want of a place."""
    if out is None:
        return
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {out}: {error.strerror}. Change --out."
        ) from error


def finish(coordinator: Coordinator, job: Job, out: Path | None, as_json: bool) -> None:
    """Follow a job, print its result, and save it."""
    result = follow(coordinator, job)
    if as_json:
        print(json.dumps(result))
    else:
        show_result(job.spec.kind, result)
    trained = job.spec.kind == "train"
    if trained and out is None and isinstance(coordinator, LocalFederation):
        out = Path(f"fedskew-{job.id}")  # The model would go with the federation.
    if out:
        save(coordinator, job, result, out)
    elif trained:
        stderr.print(f"`fedskew jobs {job.id} --out DIR` downloads the model.")


def save(coordinator: Coordinator, job: Job, result: dict[str, Any], out: Path) -> None:
    path = out / f"{job.spec.kind}.json"
    earlier = [path, *([out / "model.safetensors"] if job.spec.kind == "train" else [])]
    _set_aside([file for file in earlier if file.exists()])
    write_text(path, json.dumps(result, indent=2) + "\n")
    if job.spec.kind == "train":
        path = coordinator.download_model(job.id, out / "model.safetensors")
    stderr.print(f"Saved {path}")


def _set_aside(files: list[Path]) -> None:
    """An earlier run's files move into a numbered folder beside them."""
    if not files:
        return
    folders = (files[0].parent / f"earlier-{number}" for number in itertools.count(1))
    folder = next(folder for folder in folders if not folder.exists())
    folder.mkdir()
    for file in files:
        file.rename(folder / file.name)
    stderr.print(f"Moved the earlier {' and '.join(file.name for file in files)} to {folder}")


def follow(coordinator: Coordinator, job: Job) -> dict[str, Any]:
    """A bar on a terminal, and a line for each step in a log."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    label = {"measure": "Measuring", "train": "Training"}[job.spec.kind]
    with Progress(
        *columns, TimeElapsedColumn(), console=stderr, disable=not stderr.is_terminal
    ) as bar:
        task = bar.add_task(label, total=None)

        def show(event: JobEvent) -> None:
            data = event.data
            if "total" in data:
                bar.update(task, total=data["total"], completed=data.get("done", data.get("round")))
            if event.kind == "round":
                bar.update(task, description=f"{label}, accuracy {data['accuracy']:.1%}")
            line = _line(event)
            if line and not (stderr.is_terminal and event.kind in ("round", "origin")):
                stderr.print(line)

        try:
            return coordinator.wait(job.id, show)
        except KeyboardInterrupt:
            if not isinstance(coordinator, LocalFederation):
                stderr.print(f"The job goes on. `fedskew jobs {job.id} --cancel` stops it.")
            raise


def _line(event: JobEvent) -> str | None:
    data = event.data
    match event.kind:
        case "enrolled":
            devices = sorted({client["device"] for client in data["clients"].values()})
            return f"{len(data['clients'])} clients take part, on {', '.join(devices)}"
        case "origin":
            low, high = min(data["accuracy"].values()), max(data["accuracy"].values())
            return (
                f"Origin {data['done']}/{data['total']}: the model of {data['origin']} scores"
                f" {low:.1%} to {high:.1%}"
            )
        case "round":
            return (
                f"Round {data['round']}/{data['total']}: accuracy {data['accuracy']:.1%},"
                f" {data['trained']} clients, {data['seconds']:.1f} s"
            )
        case "missing":
            return f"Missing {data['client']}: {data['reason']}"
        case "waiting":
            return str(data["message"])
        case "resumed":
            return "Going on from the last checkpoint"
    return None
