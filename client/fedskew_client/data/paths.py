"""Telling what a path holds from names alone."""

import os
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Literal

from fedskew_common.base.errors import InputError, ShardError

TEXT = {".csv", ".tsv", ".tab", ".data", ".txt"}
EXCEL = {".xlsx", ".xlsm"}
PARQUET = {".parquet", ".pq"}
IMAGES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
}
DICOM = {".dcm", ".dicom", ".ima"}
_OTHER_SHEETS = {".xls", ".ods", ".numbers"}
# A .txt beside shards is a note. An .xls is a site, which should hear why it cannot be read.
_SHARDS = {".npz"} | TEXT - {".txt"} | EXCEL | PARQUET | _OTHER_SHEETS
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "lost+found"}

Format = Literal["npz", "table", "folder", "image"]


def format_of(path: Path) -> Format:
    if not path.exists():
        raise ShardError(f"{path} does not exist. Check the path.", "its shard is missing")
    suffix = path.suffix.lower()
    if path.is_dir():
        return "folder"
    if suffix == ".npz":
        return "npz"
    if suffix in TEXT | EXCEL | PARQUET:
        return "table"
    if suffix in IMAGES:
        return "image"
    refuse_dicom(path)
    raise ShardError(
        f"{path} is in no format that fedskew reads. "
        "Save it as .csv, .tsv, .xlsx, .parquet or .npz, or use a folder of images.",
        "its shard is in an unknown format",
    )


def is_dicom(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in DICOM or file.read(132)[128:] == b"DICM"


def refuse_dicom(path: Path) -> None:
    if is_dicom(path):
        raise ShardError(
            f"{path} is DICOM, which fedskew does not read. Export the images as PNG (DCMTK's "
            "`dcmj2pnm --write-16-bit-png` does), or register a loader of your own.",
            "its shard is DICOM",
        )


def hidden(name: str) -> bool:
    """Dot files, Office's lock files, and what file managers leave behind."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def entries(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if not hidden(path.name))
    return sorted(found, key=lambda path: path.name)


def files_under(folder: Path) -> Iterator[Path]:
    """Every visible file, in the same order on every system."""

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        # A link to a folder above would never end.
        here = Path(parent).resolve()
        below = (name for name in folders if not here.is_relative_to((here / name).resolve()))
        folders[:] = sorted(name for name in below if not hidden(name))
        yield from (Path(parent, name) for name in sorted(names) if not hidden(name))


def shards_in(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if _is_shard(path)]


def find_shards(folder: Path) -> dict[str, Path]:
    """Each data file or image folder in `folder`, by its client's name."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the folder that has a shard a client.")
    found: dict[str, Path] = {}
    for path in shards_in(folder):
        name = path.name if path.is_dir() else path.stem
        if name in found:
            raise InputError(
                f"{found[name]} and {path} would both be client {name!r}. Move or rename one."
            )
        found[name] = path
    if not found:
        raise InputError(
            f"{folder} holds no shards. Give it one .csv, .xlsx, .parquet or .npz file a client, "
            "or one folder of class folders; or make shards with `fedskew partition`."
        )
    return dict(sorted(found.items()))


def stamp(path: Path) -> Hashable:
    """A fingerprint from names, sizes and times; None for a shard that is not there."""
    try:
        files = files_under(path) if path.is_dir() else [path]
        stats = ((file, file.stat()) for file in files)
        return hash(tuple((str(file), stat.st_size, stat.st_mtime_ns) for file, stat in stats))
    except OSError:
        return None


def _is_shard(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in _SHARDS
    files = (file for inner in entries(path) if inner.is_dir() for file in files_under(inner))
    return any(file.suffix.lower() in IMAGES or is_dicom(file) for file in files)
