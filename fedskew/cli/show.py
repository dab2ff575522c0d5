"""Blocks as the terminal draws them."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import table as rich
from rich.console import Console

from fedskew.cli.app import stdout
from fedskew_server.pages.blocks import Block, Facts, Figure, Table, Text
from fedskew_server.pages.jobs import result_sections

_MOST = 16  # More rows or columns of clients do not fit a screen.
_STYLES = {"lead": "bold", "note": "dim", "warning": "yellow", "error": "red"}


def show_result(result: Mapping[str, Any]) -> None:
    for section in result_sections(result):
        shown = [
            block
            for block in section.blocks
            if not isinstance(block, Figure) or block.table.main or block.listed
        ]
        if shown and not section.detail:
            stdout.print()
            for block in shown:
                _show(block)


def _show(block: Block) -> None:
    if isinstance(block, Text):
        prefix = "Warning: " * (block.style == "warning")
        paragraph(prefix + block.text, _STYLES.get(block.style))
    elif isinstance(block, Facts):
        paragraph("   ".join(f"{name} {value}" for name, value in block.values.items()), "bold")
    else:
        table = block.table if isinstance(block, Figure) else block
        show_table(table, None if table.whole else _MOST)


def paragraph(text: str, style: str | None = None) -> None:
    stdout.print(text, style=style, soft_wrap=not stdout.is_terminal)


def show_table(table: Table, most: int | None = None) -> None:
    """Only a table of numbers is cut to `most` rows and columns. One of words is always whole."""
    numeric = table.numeric_columns()
    most = most if any(numeric) else None
    width = most and most + 1
    drawn = rich.Table(box=None, pad_edge=False, header_style="bold")
    for at, heading in enumerate(_shortened(table.header)[:width]):
        drawn.add_column(
            heading, justify="right" if at and numeric[at] else "left", overflow="fold"
        )
    for row in table.rows[:most]:
        drawn.add_row(*map(table.cell, row[:width]))
    stdout.print(table.title, style="bold")
    wide = Console(markup=False, highlight=False, emoji=False, width=250)  # A log has no width.
    (stdout if stdout.is_terminal else wide).print(drawn, soft_wrap=False)
    if most and max(len(table.rows), len(table.header) - 1) > most:
        paragraph(f"The first {most} are shown; --json has all.", "dim")


def _shortened(header: Sequence[str]) -> list[str]:
    """Columns client-00, client-01 and so on need only their numbers."""
    first, *rest = header
    prefix = rest[0].rstrip("0123456789") if len(rest) > 1 else ""
    numbered = all(name.removeprefix(prefix).isdigit() for name in rest)
    return [first, *(name.removeprefix(prefix) if numbered else name for name in rest)]
