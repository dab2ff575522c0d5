"""What all commands share. They import heavy libraries only as they run, so --help is quick."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import click
import typer
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from typer.core import TyperGroup

from fedskew_common import __version__
from fedskew_common.base.logs import inert


class _WithJobs(TyperGroup):
    """Makes each kind of job's command from its spec, and only when one is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        from fedskew_server.jobs.registry import job_specs

        return [*job_specs(), *super().list_commands(ctx)]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in self.commands:
            from fedskew.cli.jobs import job_command

            return job_command(name)
        return self.commands[name]


app = typer.Typer(
    cls=_WithJobs,
    help="Measure how different a federation's data is without seeing it, then train on it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)


class _TextConsole(Console):
    """Users' names and labels stay text: no markup, and no control character."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else segment._replace(text=inert(segment.text))


stdout, stderr = _TextConsole(), _TextConsole(stderr=True)

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
FixFile = Annotated[
    Path | None,
    typer.Option("--fix", metavar="FILE", help="The site's fixes, applied as its data is read."),
]
SiteName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Whose data it is, for the task's sections and the fixes.  [default: the file's name]",
    ),
]
Server = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="The coordinator.  [default: FEDSKEW_SERVER, or this machine]"
    ),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:1, mps, ...")]
JsonLogs = Annotated[
    bool, typer.Option("--json-logs", envvar="FEDSKEW_JSON_LOGS", help="Log JSON lines.")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fedskew {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass
