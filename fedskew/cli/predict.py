"""Using trained models: `fedskew predict` and `fedskew place`."""

import csv
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedskew.cli.app import Device, FixFile, Json, SiteName, app, stderr, stdout
from fedskew_common.base.errors import InputError
from fedskew_server.pages.spreadsheet import BYTE_ORDER_MARK, as_text

if TYPE_CHECKING:
    import pandas as pd


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A trained model's file or folder.")],
    data: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A table, an image, a folder of images, or npz.")
    ],
    out: Annotated[Path | None, typer.Option(help="A CSV file.  [default: stdout]")] = None,
    task: Annotated[
        Path | None,
        typer.Option(help="A task file, for how INPUT is saved: its header, encoding or loader."),
    ] = None,
    fix: FixFile = None,
    site: SiteName = None,
    device: Device = "auto",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace what is at --out.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Predict for new rows or images: a class with its probabilities, a number, or a log hazard."""
    if out and out.suffix.lower() != ".csv":
        raise InputError(f"Predictions are written as CSV. Give --out {out.stem}.csv.")
    if out and out.exists() and not overwrite:
        raise InputError(f"{out} exists. Choose another --out, or replace it with --overwrite.")

    from fedskew import prediction
    from fedskew_common.base.files import write_text

    frame = prediction.predict(model, data, task=task, fix=fix, site=site, device=device)
    if out:
        write_text(out, BYTE_ORDER_MARK + _csv(frame))
        stderr.print(f"Wrote {len(frame):,} predictions to {out}")
    if as_json:
        print(json.dumps(_as_object(frame)))
    elif not out:
        sys.stdout.write(_csv(frame))


@app.command()
def place(
    models: Annotated[Path, typer.Argument(help="The folder of a clustered training's models.")],
    data: Annotated[Path, typer.Argument(metavar="SHARD", help="The new site's labelled data.")],
    task: Annotated[Path | None, typer.Option(help="A task file, for how SHARD is saved.")] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Say which group's model suits a new site. Nothing leaves this machine."""
    from fedskew_client.learners.saved import score_groups
    from fedskew_common.task.schema import load_task

    main, scores = score_groups(models, data, load_task(task) if task else None, device)
    best = next(iter(scores))
    if as_json:
        print(json.dumps({"model": best, "scores": {k: s.model_dump() for k, s in scores.items()}}))
        return
    for name, score in scores.items():
        stdout.print(f"{name}: {main.title} {main.show(main.of(score))}")
    stdout.print(f"Use {models / best}.safetensors, which has the lowest loss on these rows.")


def _csv(frame: "pd.DataFrame") -> str:
    # Probabilities are rounded. A number keeps its digits, as its unit may be any.
    said = frame["prediction"].map(
        lambda value: as_text(value) if isinstance(value, str) else value
    )
    safe = frame.round(6).assign(prediction=said).rename(index=as_text)
    # Quoted, so that text with a semicolon stays one cell where that is the separator.
    text: str = safe.to_csv(lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    return text


def _as_object(frame: "pd.DataFrame") -> dict[str, Any]:
    classes = [column.removeprefix("p(").removesuffix(")") for column in frame.columns[1:]]
    predictions = [
        {"input": name, "prediction": best, "probabilities": dict(zip(classes, rest, strict=True))}
        for name, best, *rest in frame.itertuples(name=None)
    ]
    return {"classes": classes, "predictions": predictions}
