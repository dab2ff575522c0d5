"""Whose data a file is, for the commands that have no kit to say so."""

from pathlib import Path

from fedskew_client.data.paths import client_name
from fedskew_common.base.text import listed
from fedskew_common.task.fixes import Fix, Fixes, load_fixes
from fedskew_common.task.schema import Task


def as_its_site(
    data: Path | None, task: Task | None, fix_file: Path | None, site: str | None
) -> tuple[Task | None, list[Fix], list[str]]:
    """The task as the site reads it, its fixes, and warnings. `site` is as the user named it."""
    fixes, warnings = load_fixes(fix_file, site) if fix_file else Fixes(), []
    by_file = client_name(data) if data else None
    if task and not site and by_file in task.sites and fix_file:
        fixes = load_fixes(fix_file, by_file)
    elif not site and by_file and fixes.site not in (None, by_file):
        warnings.append(
            f"The fixes are for the site {fixes.site!r}. Check that {data} is its data."
        )
    name = site or fixes.site or by_file
    if task and task.sites and name not in task.sites:
        warnings.append(
            f"The task has sections for {listed(task.sites)}, and none is used. If the data is from"
            " one of those sites, name it with --site."
        )
    return task and task.at(name), fixes.fix, warnings
