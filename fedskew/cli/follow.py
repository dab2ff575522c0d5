"""Following a job in the terminal, and keeping what it leaves."""

import itertools
import json
from pathlib import Path
from typing import Any

from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

from fedskew.cli.app import stderr
from fedskew.cli.show import show_result
from fedskew.coordinator import Coordinator
from fedskew.local.federation import LocalFederation
from fedskew_common.base.errors import InputError
from fedskew_common.base.files import write_text
from fedskew_common.base.names import file_stem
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
    """Follow a job, save its result, and print it."""
    result = follow(coordinator, job)
    trained = bool(result.get("models") or result.get("site_models"))
    if trained and out is None and isinstance(coordinator, LocalFederation):
        out = Path(f"fedskew-{job.id}")  # The model would go with the federation.
    if out:
        save(coordinator, result, out)  # First, as printing fails on a closed pipe.
    if as_json:
        print(json.dumps(result))
    else:
        show_result(job.spec.kind, result)
    if trained and not out:
        stderr.print(f"`fedskew jobs {job.id} --out DIR` downloads the model.")


def save(coordinator: Coordinator, result: dict[str, Any], out: Path) -> None:
    job, kind = result["job"], result["settings"]["kind"]
    path = out / f"{kind}.json"
    earlier = [path]
    if kind == "train":
        earlier += [
            out / "model.safetensors",
            *out.glob("group-*.safetensors"),
            out / "site-models",
        ]
    _set_aside([file for file in earlier if file.exists()])
    write_text(path, json.dumps(result, indent=2) + "\n")
    saved = [path]
    for name in result.get("models", {}):
        saved.append(coordinator.download_model(job, out / f"{file_stem(name)}.safetensors", name))
    if result.get("site_models") and isinstance(coordinator, LocalFederation):
        coordinator.save_site_models(job, out / "site-models")
        saved.append(out / "site-models")
    stderr.print(f"Saved {', '.join(map(str, saved))}")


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
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, TimeElapsedColumn(), console=stderr, disable=not stderr.is_terminal
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def show(event: JobEvent) -> None:
            data = event.data
            if label := _label(event):
                done = data.get("done", data.get("round", 0))
                bar.update(task, description=label, total=data.get("total"), completed=done)
            line = event_line(event.kind, data)
            if line and not (stderr.is_terminal and event.kind in ("round", "origin", "race")):
                stderr.print(line)

        try:
            return coordinator.wait(job.id, show)
        except KeyboardInterrupt:
            if not isinstance(coordinator, LocalFederation):
                stderr.print(f"The job goes on. `fedskew jobs {job.id} --cancel` stops it.")
            raise


def _label(event: JobEvent) -> str | None:
    match event.kind:
        case "enrolled":
            return "Training" if "strategy" in event.data else "Measuring"
        case "origin":
            return "Measuring"
        case "race":
            return f"Racing {event.data['candidate']}"
        case "round":
            return f"Training, accuracy {event.data['accuracy']:.1%}"
    return None


def event_line(kind: str, data: dict[str, Any]) -> str | None:
    match kind:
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
        case "shortlist":
            return f"Racing fedavg against {', '.join(data['rivals'])}"
        case "race":
            score = "failed" if data["score"] is None else f"{data['score']:.1%}"
            return f"Race, round {data['round']} of {data['candidate']}: {score}"
        case "missing":
            return f"Missing {data['client']}: {data['reason']}"
        case "waiting":
            return str(data["message"])
        case "resumed":
            return "Going on from the last checkpoint"
    return None
