"""Sections as HTML: a page of the dashboard, or a report in one file."""

import functools
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from fedskew_common import __version__
from fedskew_server.jobs.registry import job_specs
from fedskew_server.pages.blocks import Section
from fedskew_server.pages.federation import moment

_HERE = Path(__file__).parent
_COMMAND = re.compile(r"`((?:fedskew |[a-z]+ --)[\w .-]*)`|(?<![\w`-])(--[a-z][a-z-]*[a-z]\b)")


def assets() -> dict[str, Path]:
    plotly = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
    return {path.name: path for path in (*(_HERE / "static").iterdir(), plotly)}


def _around_commands(text: str) -> list[str]:
    """Plain text, and commands or flags, in turns."""
    return [piece for piece in _COMMAND.split(text) if piece is not None]


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"around_commands": _around_commands, "moment": moment}
    templates.globals |= {"version": __version__, "job_kinds": job_specs}
    return templates


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


def report(title: str, sections: Sequence[Section], subtitle: str = "") -> str:
    """Opens offline: its style and scripts are inside it."""
    inline = {name: path.read_text(encoding="utf-8") for name, path in assets().items()}
    return render("report.html", title=title, subtitle=subtitle, sections=sections, inline=inline)
