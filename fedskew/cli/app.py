"""What all commands share. They import heavy libraries only as they run, so --help is quick."""

from typing import Annotated

import typer
from rich.console import Console

app = typer.Typer(
    help="Measure how different a federation's data is without seeing it, then train on it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# Markup is off so that users' names and labels stay text.
stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
