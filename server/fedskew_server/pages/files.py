"""A report's tables as CSV and its figures as SVG."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import count

from fedskew_server.pages.blocks import Figure, Section, Table
from fedskew_server.pages.spreadsheet import csv_text

_LONGEST_SLUG = 60
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\d")


def section_files(sections: Sequence[Section]) -> dict[str, str]:
    """Texts by path. A figure and its table have the same slug."""
    from fedskew_server.pages.svg import figure_svg  # It loads matplotlib, which is slow.

    files: dict[str, str] = {}
    taken: set[str] = set()
    for block in (block for section in sections for block in section.blocks):
        table = block.table if isinstance(block, Figure) else block
        if not isinstance(table, Table):
            continue
        slug = _free_slug(table.title, taken)
        taken.add(slug)
        files[f"tables/{slug}.csv"] = csv_text(table.for_spreadsheet())
        if isinstance(block, Figure):
            files[f"figures/{slug}.svg"] = figure_svg(block)
    return files


def _free_slug(title: str, taken: set[str]) -> str:
    """In lower-case ASCII, as file systems differ on case and on accents."""
    letters = re.sub("['\u0300-\u036f]", "", unicodedata.normalize("NFKD", title).casefold())
    stem = "-".join(re.findall("[a-z0-9]+", letters))[:_LONGEST_SLUG].rstrip("-") or "untitled"
    slugs = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(s for s in slugs if s not in taken and not _WINDOWS_DEVICE.fullmatch(s))
