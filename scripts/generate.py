"""Rewrites what follows from the specs and the registry of queries. Run it after changing either.

Each such part of a file stands between two lines that say `generated`.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from fedskew.flower.config import RunConfig
from fedskew_client.queries import known_disclosures, responders
from fedskew_server.jobs.registry import job_specs
from fedskew_server.jobs.spec import default_of, described, typed

ROOT = Path(__file__).parents[1]

_PART = re.compile(
    r"(?<=generated: begin)( -->\n|\n)(.*?)(?=^(?:# |<!-- )generated: end)", re.S | re.M
)


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows)]
    lines = [f"| {line} |" for line in lines]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"


def run_config() -> str:
    names = {name for spec in job_specs().values() for name in spec.settings()}
    names |= RunConfig.model_fields.keys() - {"job"}
    return "".join(f'{name.replace("_", "-")} = ""\n' for name in sorted(names))


def settings() -> str:
    rows: dict[tuple[str, str, str], list[str]] = {}
    for kind, spec in job_specs().items():
        for name, setting in spec.settings().items():
            how = typed(setting)
            default = (
                "none" if default_of(setting) in (None, {}) else f"`{setting.default}`".lower()
            )
            row = (
                f"`{how.flag or '--' + name.replace('_', '-')}`",
                default,
                how.help or described(setting),
            )
            rows.setdefault(row, []).append(kind)
    return table(
        ["Flag", "Jobs", "Default", "Meaning"],
        (
            [flag, "all" if kinds == list(job_specs()) else ", ".join(kinds), default, meaning]
            for (flag, default, meaning), kinds in sorted(rows.items())
        ),
    )


def disclosures() -> str:
    queries = [responder.query for responder in responders().values()]
    return table(
        ["Disclosure", "What leaves", "By default", "In the reply to"],
        (
            [
                f"`{name}`",
                disclosure.what,
                "allowed" if disclosure.by_default else "refused",
                ", ".join(f"`{q.message_type}`" for q in queries if disclosure in q.discloses),
            ]
            for name, disclosure in known_disclosures().items()
        ),
    )


def generated() -> dict[Path, str]:
    parts = {
        "deploy/flower/pyproject.toml": run_config(),
        "docs/reference.md": settings(),
        "docs/privacy.md": disclosures(),
    }
    files = {}
    for name, part in parts.items():
        before, line_end, _, after = _PART.split((ROOT / name).read_text(encoding="utf-8"))
        files[ROOT / name] = before + line_end + part + after
    return files


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
