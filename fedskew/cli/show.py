"""Results as the terminal shows them."""

from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from fedskew.cli.app import stdout
from fedskew_common.specs import strategy_flags

_MOST_CLIENTS = 16  # More do not fit a screen; --json has them all.
_SCORES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "f1": "macro F1",
    "kappa": "kappa",
    "auroc": "AUROC",
}


def show_result(kind: str, result: dict[str, Any]) -> None:
    stdout.print()
    shows = {"measure": _show_measurement, "train": _show_training, "recommend": _show_race}
    shows[kind](result)
    for client, reason in result["missing_reasons"].items():
        paragraph(f"Missing {client}: {reason}", style="yellow")
    for warning in result["warnings"]:
        paragraph(f"Warning: {warning}", style="yellow")


def paragraph(text: str, style: str | None = None) -> None:
    stdout.print(text, style=style, soft_wrap=not stdout.is_terminal)


def table(first: str, *others: str, justify: Any = "right") -> Table:
    made = Table(box=None, pad_edge=False, header_style="bold")
    made.add_column(first, overflow="fold")
    for header in others:
        made.add_column(header, justify=justify, overflow="fold")
    return made


def print_table(made: Table) -> None:
    # A log has no width to fit.
    wide = Console(markup=False, highlight=False, emoji=False, width=250)
    (stdout if stdout.is_terminal else wide).print(made, soft_wrap=False)


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _show_measurement(result: dict[str, Any]) -> None:
    clients = list(result["clients"])
    shown = clients[:_MOST_CLIENTS]
    prefix = shown[0].rstrip("0123456789")
    prefix = prefix if all(name.removeprefix(prefix).isdigit() for name in shown) else ""
    stdout.print("Accuracy (%) of each origin's model at each client", style="bold")
    matrix = table("origin", *(name.removeprefix(prefix) for name in shown), "Dataskew")
    for origin, row in list(result["accuracy"].items())[:_MOST_CLIENTS]:
        cells = (f"{100 * row[name]:.0f}" if name in row else "-" for name in shown)
        matrix.add_row(origin, *cells, number(result["by_origin"].get(origin)))
    print_table(matrix)
    _say_if_cut(len(clients))
    stdout.print(
        f"\nDataskew {number(result['dataskew'])}   noise floor {number(result['noise_floor'])}"
        f"   NIRo {number(result['niro'])}",
        style="bold",
    )
    for sentence in result["summary"]:
        paragraph(sentence)
    paragraph(f"The paper's advice: {result['paper_advice']}")
    paragraph(f"To cite: {result['citation']}", style="dim")


def _show_race(result: dict[str, Any]) -> None:
    race = table("candidate", "rounds", "last score", "lead on fedavg", "noise")
    for entry in result["candidates"]:
        compared = entry["lead"] is not None
        race.add_row(
            entry["label"],
            str(len(entry["scores"])),
            "failed" if entry["error"] else number(entry["scores"][-1]),
            f"{entry['lead']:+.3f}" if compared else "",
            number(entry["noise"]) if compared else "",
        )
    print_table(race)
    paragraph(f"\n{result['reason']}")
    for entry in result["candidates"]:
        if entry["error"]:
            paragraph(f"{entry['label']} failed: {entry['error']}", style="yellow")
    paragraph(
        f"That cost {result['cost']:.1f} full runs. The paper's advice: {result['paper_advice']}"
    )
    paragraph(f"Recommended: {strategy_flags(result['strategy'], result['params'])}", "bold")


def _show_training(result: dict[str, Any]) -> None:
    if result["recommendation"]:
        _show_race(result["recommendation"])
        stdout.print()
    keys = [key for key in _SCORES if result[key] is not None]
    scores = table("client", "test rows", *(_SCORES[key] for key in keys))
    for name, client in list(result["by_client"].items())[:_MOST_CLIENTS]:
        scores.add_row(name, f"{client['rows']:,}", *(number(client[key]) for key in keys))
    rows = sum(client["rows"] for client in result["by_client"].values())
    scores.add_row("mean by rows", f"{rows:,}", *(number(result[k]) for k in keys), style="bold")
    print_table(scores)
    _say_if_cut(len(result["by_client"]))
    params = ", ".join(f"{key}={value}" for key, value in result["params"].items())
    rounds = len(result["rounds"])
    paragraph(
        f"\nAccuracy {result['accuracy']:.1%} after {rounds} round{'s' * (rounds > 1)} of"
        f" {result['strategy']}{f' ({params})' if params else ''} on {result['model']}",
        style="bold",
    )
    paragraph(
        f"The worst client has {result['worst_accuracy']:.1%}, and the spread is"
        f" {100 * result['accuracy_spread']:.1f} points."
    )
    if result.get("download_bytes"):
        up, down = (decimal(result[f"{way}_bytes"]) for way in ("upload", "download"))
        paragraph(f"In those rounds the sites sent {up} of weights, and received {down}.")
    if len(result["models"]) > 1:
        for name, clients in result["models"].items():
            paragraph(f"{name}: {', '.join(clients)}")
    if result["site_models"]:
        paragraph(f"Each site keeps its own model, as STATE/models/{result['job']}.safetensors.")


def _say_if_cut(clients: int) -> None:
    if clients > _MOST_CLIENTS:
        stdout.print(
            f"The first {_MOST_CLIENTS} of {clients} clients; --json has all.", style="dim"
        )
