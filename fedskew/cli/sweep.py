"""`fedskew sweep`."""

import time
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from fedskew.cli.app import Device, Json, app, stderr, stdout
from fedskew_common.base.errors import InputError


@app.command()
def sweep(
    config_file: Annotated[Path, typer.Argument(metavar="CONFIG.toml")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Run again with it to go on.")],
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PATH", help="Read one of the file's data sets from here."),
    ] = None,
    device: Device = "auto",
    workers: Annotated[int | None, typer.Option(min=1, help="How many processes train.")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the cells over this Ray cluster.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run data sets x splits x strategies x parameters x seeds, and compare them."""
    import json

    from fedskew.cli.follow import check_out
    from fedskew.cli.show import show_table
    from fedskew.lab.sweep.config import cells_of, load_config
    from fedskew.lab.sweep.output import records_in, write_outputs
    from fedskew.lab.sweep.running import run_here, store
    from fedskew.lab.sweep.summary import tidy_rows

    config = load_config(config_file)
    cells = cells_of(config)
    sources = _sources(config.datasets, config_file.parent, source or [])
    check_out(out)
    done = {record.cell.key for record in records_in(out, config) if record.result}
    left, started = [cell for cell in cells if cell.key not in done], time.monotonic()
    stderr.print(f"{len(cells)} cells, of which {len(left)} are left to run")
    if ray:
        from fedskew.lab.sweep.cluster import run_on_ray

        running = run_on_ray(ray, left, sources, device, workers or 1)
    else:
        running = run_here(left, sources, device=device, workers=workers)
    try:
        for count, record in enumerate(running, start=1):
            store(out, record)
            cell, seconds = record.cell, (time.monotonic() - started) / count * (len(left) - count)
            stderr.print(
                f"{len(done) + count}/{len(cells)} {cell.dataset}, {cell.split_label}, seed"
                f" {cell.split.seed}, {cell.method}: {record.error or 'done'};"
                f" about {timedelta(seconds=round(seconds))} left"
            )
    finally:
        summary = write_outputs(out, config)
    header, *rows = tidy_rows(records := records_in(out, config))
    if as_json:
        print(json.dumps({"cells": [dict(zip(header, row, strict=True)) for row in rows]}))
    for found in [] if as_json else summary.tables():
        stdout.print()
        show_table(found)
    stderr.print(f"Wrote results.csv, tables.md and report.html in {out}")
    raise typer.Exit(any(record.error for record in records))


def _sources(datasets: list[str], folder: Path, pairs: list[str]) -> dict[str, str | Path]:
    from fedskew.lab.sources import NAMES

    sources: dict[str, str | Path] = {n: n if n in NAMES else folder / n for n in datasets}
    for name, _, path in (pair.partition("=") for pair in pairs):
        if name not in sources or not path:
            raise InputError(f"Write --source as NAME=PATH, with one of {', '.join(datasets)}.")
        sources[name] = Path(path)
    for name, found in sources.items():
        if isinstance(found, Path) and not found.exists():
            raise InputError(
                f"The data set {name} is not at {found}, or one of {', '.join(NAMES)}."
            )
    return sources
