"""The sites of a local or simulated federation, from a folder or from a notebook's data."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from fedskew_client.data import federation_task, find_shards
from fedskew_client.data.paths import client_name, entries
from fedskew_common.base.errors import InputError
from fedskew_common.base.names import check_name, file_stem
from fedskew_common.base.text import listed
from fedskew_common.task.fixes import Fix, load_fixes
from fedskew_common.task.roles import Roles
from fedskew_common.task.schema import TASK_FILE, Reading, Task, load_task
from fedskew_server.federation.patience import MAX_CLIENTS
from fedskew_server.jobs.spec import JobSpec

log = logging.getLogger(__name__)

Shards = str | Path | Sequence[Any] | Mapping[Any, Any]

_ARRAYS = {2: ("x", "y"), 4: ("x_train", "y_train", "x_test", "y_test")}
_FORMS = "a path, a data frame, (x, y), or (x_train, y_train, x_test, y_test)"


def local_sites(
    shards: Shards, roles: Roles, task: str | Path | Task | None, scratch: Path
) -> tuple[dict[str, Path], Task | None]:
    """A file for each site, and the task if one is given or lies beside them."""
    if task is not None and roles.given():
        raise InputError(f"The task names the label. Give a task or {roles.flags()}, not both.")
    if isinstance(shards, str | Path) and task is None and not roles.given():
        task = next(Path(shards).glob(TASK_FILE), None)
    task = load_task(Path(task)) if isinstance(task, str | Path) else task
    paths = _shard_paths(shards, task, scratch)
    if task and (strangers := [name for name in task.sites if name not in paths]):
        log.warning(
            "The task's sections for %s are not used, as the sites are %s.",
            listed(strangers),
            listed(paths),
        )
    return paths, task


def drafted_task(paths: dict[str, Path], roles: Roles) -> Task | None:
    drafted, warnings = federation_task(list(paths.values()), **roles.model_dump())
    for warning in warnings:
        log.warning("%s", warning)
    return drafted


def local_fixes(folder: str | Path | None, sites: Collection[str]) -> dict[str, list[Fix]]:
    """Each site's fixes, from the file that is named after it."""
    if folder is None:
        return {}
    remedy = "Give the folder DIR/fixes, which `fedskew explain --out DIR` writes."
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder. {remedy}")
    found: dict[str, list[Fix]] = {}
    for path in entries(Path(folder)):
        if path.suffix.lower() == ".md":
            continue
        if path.suffix.lower() != ".toml":
            raise InputError(f"{path} is not a file of fixes, which is named SITE.toml. {remedy}")
        name = path.stem if path.stem in sites else unquote(path.stem)
        if name not in sites:
            raise InputError(
                f"{path} is named after none of the sites, which are {listed(sites)}. Rename it, or"
                " move it away."
            )
        if name in found:
            raise InputError(f"{folder} has two files for the site {name!r}. Join them into one.")
        found[name] = load_fixes(path, name).fix
    return found


def patient(spec: JobSpec) -> JobSpec:
    """These sites queue for a worker, so a slow one is not a lost one; and none comes back."""
    defaults = {"deadline": 86_400.0, "wait": 0.0}
    unset = {key: value for key, value in defaults.items() if key not in spec.model_fields_set}
    return spec.model_copy(update=unset)


def _shard_paths(shards: Shards, task: Task | None, scratch: Path) -> dict[str, Path]:
    sites = _by_name(shards, task.reading if task else Reading())
    if not 0 < len(sites) <= MAX_CLIENTS:
        raise InputError(f"A federation has 1 to {MAX_CLIENTS} clients, not {len(sites)}.")
    paths, arrays = {}, {}
    for number, (name, data) in enumerate(sites.items()):
        # A folder each, as names may differ only in case. Errors name the file, and so the site.
        stem = scratch / f"shard-{number}" / file_stem(check_name(name))
        if isinstance(data, str | Path):
            if not Path(data).exists():
                raise InputError(f"The shard {data} of {name} does not exist.")
            paths[name] = Path(data).absolute()
            continue
        stem.parent.mkdir()
        if _is_frame(data):
            paths[name] = stem.with_suffix(".csv")
            reading = task.at(name).reading if task else Reading()
            # As text, since Parquet refuses columns that mix numbers with marks such as "?".
            decimal = reading.decimal or "."
            data.to_csv(paths[name], index=False, encoding=reading.encoding, decimal=decimal)
        else:
            paths[name], arrays[name] = stem.with_suffix(".npz"), _arrays(name, data)
    _number_labels(list(arrays.values()))
    for name, site in arrays.items():
        np.savez(paths[name], **site)
    return paths


def _by_name(shards: Shards, reading: Reading) -> dict[str, Any]:
    if isinstance(shards, str | Path):
        folder = Path(shards)
        return _for_loader(folder) if reading.loader and folder.is_dir() else find_shards(folder)
    if isinstance(shards, Mapping):
        return {str(name): data for name, data in shards.items()}
    if not isinstance(shards, Sequence):
        raise InputError(f"Give a folder, or a list or dict with one item a site: {_FORMS}.")
    return {f"client-{number:02}": data for number, data in enumerate(shards)}


def _for_loader(folder: Path) -> dict[str, Path]:
    """Only the loader knows its format, so all but tasks and notes count as shards."""
    found: dict[str, Path] = {}
    for path in entries(folder):
        name = client_name(path)
        if path.is_file() and path.suffix.lower() in (".toml", ".md"):
            continue
        if found.setdefault(name, path) != path:
            raise InputError(
                f"{found[name]} and {path} would both be client {name!r}. Put each site's files in"
                " a folder of its own."
            )
    return found


def _is_frame(data: Any) -> bool:
    return hasattr(data, "to_csv") and hasattr(data, "columns")


def _arrays(name: str, data: Any) -> dict[str, Any]:
    if not isinstance(data, tuple | list) or len(data) not in _ARRAYS:
        raise InputError(f"The data of {name} must be {_FORMS}.")
    if any(map(_is_frame, data[::2])):
        # As an array, its columns would be matched by position.
        raise InputError(
            f"The x of {name} is a data frame. Give one frame that holds the label too, as in"
            ' x.assign(outcome=y), with label="outcome".'
        )
    arrays = dict(zip(_ARRAYS[len(data)], map(np.asarray, data), strict=True))
    if any(array.dtype.kind not in "biuf" for key, array in arrays.items() if key[0] == "x"):
        raise InputError(f"The x of {name} holds more than numbers. Give a data frame instead.")
    return arrays


def _number_labels(sites: list[dict[str, Any]]) -> None:
    """Labels that are text become numbers in one list of classes, which each site then carries."""
    texts = [
        (site, key)
        for site in sites
        for key, array in site.items()
        if key[0] == "y" and array.dtype.kind not in "biuf"
    ]
    if not all(isinstance(label, str) for site, key in texts for label in site[key].flat):
        raise InputError("A y has labels that are missing, or neither text nor numbers. Mend it.")
    classes = np.array(sorted({label for site, key in texts for label in site[key].flat}))
    for site, key in texts:
        site |= {key: np.searchsorted(classes, site[key].astype(str)), "classes": classes}
