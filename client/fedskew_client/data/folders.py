"""Image folders: a folder a class, with or without train/ and test/ above them."""

import hashlib
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ImageOps

from fedskew_client.data.contents import Contents, number_groups
from fedskew_client.data.images import ImageFiles, deep_pixels, opened
from fedskew_client.data.layouts import IsClass, parts_of, plain_classes
from fedskew_client.data.limits import MAX_ROWS, require_at_most
from fedskew_client.data.paths import IMAGES, entries, files_under, refuse_dicom
from fedskew_client.data.shard import Part, Rows
from fedskew_client.data.spelling import check_labels
from fedskew_common.base.errors import InputError, ShardError, TaskMismatch
from fedskew_common.base.text import as_number, fold
from fedskew_common.stats.arrays import Floats
from fedskew_common.task.schema import Task
from fedskew_common.task.targets import find_target
from fedskew_common.task.targets.base import Cells, Labels
from fedskew_common.task.targets.class_labels import multi_label
from fedskew_common.task.targets.guess import guess_target

# A folder whose pixels would take more than this is streamed from disk.
IN_MEMORY_BYTES = 2**30
_DRAFT_SAMPLE = 200
_DRAFT_SIDE = 224
_MULTI_LABEL_SHARE = 0.25


@dataclass(frozen=True)
class _File:
    path: Path
    folder: Path
    """Its class's."""


def folder_contents(path: Path, task: Task, by: str | None) -> Contents:
    listing, warnings = _list(path, partial(_is_label, task.class_numbers()))
    everything = [file for files in listing for file in files]
    labels = task.labels.from_cells(_folder_names(everything))
    copies, said = _copies(everything, labels)
    warnings += said
    labels = labels[[file not in copies for file in everything]]
    listing = [[file for file in files if file not in copies] for files in listing]
    ids = [_matched(files, task.group) for files in listing] if task.group else None
    groups = number_groups(*ids) if ids else [None] * len(listing)
    owners = [_matched(files, by) for files in listing] if by else None
    parts = []
    ys = np.split(labels, np.cumsum([len(files) for files in listing])[:-1])
    for files, y, group in zip(listing, ys, groups, strict=True):
        paths = [file.path for file in files]
        parts.append(Part(_rows(paths, task, len(everything)), y, group, np.array(paths, object)))
    return Contents(task, parts, owners, warnings=warnings)


def image_inputs(path: Path, task: Task) -> tuple[Rows, list[str]]:
    if not path.is_dir():
        return _rows([path], task, 1), [path.name]
    paths = _images_under(path, [])
    if not paths:
        raise ShardError(f"{path} holds no images. Check the path.")
    return _rows(paths, task, len(paths)), [file.relative_to(path).as_posix() for file in paths]


def draft_images(
    paths: Sequence[Path],
    group: str | None = None,
    aliases: Mapping[str, Sequence[str]] = {},
    target: str | None = None,
) -> tuple[Task, list[str]]:
    plain = {name for path in paths for name in plain_classes(path)}
    plain |= {fold(label) for name, labels in aliases.items() for label in [name, *labels]}
    listings = [
        _list(path, lambda name: _is_label(plain, name) or _is_label((), name)) for path in paths
    ]
    sites = [[file for files in listing for file in files] for listing, _ in listings]
    sizes: Counter[tuple[int, int]] = Counter()
    colour, extremes = False, []
    for files in sites:
        if group:
            _matched(files, group)
        for file in files[:: math.ceil(len(files) / _DRAFT_SAMPLE)]:
            with opened(file.path) as stored:
                pixels = deep_pixels(stored, file.path)
                if pixels is not None:
                    extremes += [float(pixels.min()), float(pixels.max())]
                image = ImageOps.exif_transpose(stored)
                sizes[image.height, image.width] += 1
                if not colour:
                    shown = np.asarray(image.convert("RGB")) if pixels is None else pixels
                    colour = bool(np.ptp(np.atleast_3d(shown)[..., :3], axis=2).any())
    common = max(sorted(sizes), key=sizes.__getitem__)
    size = [max(round(side * min(_DRAFT_SIDE / max(common), 1)), 1) for side in common]
    names = [file.folder.name for files in sites for file in files]
    if target is None:
        numbers = np.array([as_number(name) for name in names])
        numeric = not aliases and not np.isnan(numbers).any()
        target = guess_target(numbers if numeric else None, "The list of class folders")
    keys, _ = find_target(target).draft(Counter(names), aliases)
    values: dict[str, object] = {
        "kind": "image",
        "target": target,
        "size": size,
        "channels": 3 if colour else 1,
        "group": group,
        **keys,
    }
    warnings = [warning for _, said in listings for warning in said]
    if "classes" in keys:
        held = [{file.folder.name for file in files} for files in sites]
        warnings += check_labels(dict(zip(map(str, paths), held, strict=True)), aliases)
    if list(sizes) != [tuple(size)]:
        warnings.append(f"Images are resized to {size[0]} high by {size[1]} wide.")
    if extremes:
        low, high = min(*extremes, 0), max(extremes)
        high = 2 ** math.ceil(math.log2(max(high, 1) + 1)) - 1
        values["pixel_range"] = (low, high)
        warnings.append(
            f"Images of more than 8 bits are scaled from {low:g} (black) to {high} (white), "
            "judging by a sample. Check pixel_range in the task."
        )
    return Task.parse(values, "The drafted task"), warnings


def _folder_names(files: list[_File]) -> Cells:
    written, codes = np.unique([file.folder.name for file in files], return_inverse=True)

    def numbers() -> Floats:
        values: Floats = np.array([as_number(name) for name in written])[codes]
        if np.isnan(values).any():
            raise TaskMismatch(
                f"{files[np.isnan(values).argmax()].folder} is not named by a number. Put each"
                " image in a folder that is named by its label, as in 42.5/IMAGE.png.",
                "its shard has a folder whose name is not a number",
            )
        return values

    return Cells(codes, written.tolist(), lambda row: str(files[row].folder), numbers)


def _rows(paths: list[Path], task: Task, total: int) -> Rows:
    files = ImageFiles(paths, task)
    if total * math.prod(task.input_shape) <= IN_MEMORY_BYTES:
        return files[np.arange(len(files))]
    files.check()
    return files


def _is_label(classes: Collection[str], name: str) -> bool:
    """Without classes, the label is a number."""
    return fold(name) in classes if classes else not math.isnan(as_number(name))


def _list(root: Path, is_class: IsClass) -> tuple[list[list[_File]], list[str]]:
    """The images of each part, and warnings."""
    skipped: list[Path] = []
    parts, warnings = parts_of(root, is_class)
    listing = [[file for top in tops for file in _classes(top, skipped)] for tops in parts]
    if not any(listing):
        raise ShardError(
            f"{root} has no images in class folders. Lay it out as CLASS/IMAGE.png, or as "
            "train/CLASS/IMAGE.png and test/CLASS/IMAGE.png.",
            "its shard is empty",
        )
    require_at_most(sum(map(len, listing)), MAX_ROWS, "images", root)
    if skipped:
        warnings.append(
            f"Files that are not images are skipped: {len(skipped):,}, as {skipped[0]}."
        )
    return listing, warnings


def _classes(top: Path, skipped: list[Path]) -> list[_File]:
    files = []
    for entry in sorted(entries(top), key=lambda entry: fold(entry.name)):
        if entry.is_dir():
            files += [_File(path, entry) for path in _images_under(entry, skipped)]
        elif entry.suffix.lower() in IMAGES:
            raise ShardError(
                f"{entry} is in no class folder. Move each image to a folder named for its class.",
                "its shard has images outside class folders",
            )
        else:
            refuse_dicom(entry)
    return files


def _images_under(folder: Path, skipped: list[Path]) -> list[Path]:
    images = []
    for path in files_under(folder):
        if path.suffix.lower() in IMAGES:
            images.append(path)
        elif path.suffix.lower() in (".heic", ".avif", ".jp2", ".nii", ".svs"):
            raise ShardError(f"{path} is in a format that fedskew does not read. Save it as PNG.")
        else:
            refuse_dicom(path)
            skipped.append(path)
    return images


def _copies(files: list[_File], labels: Labels) -> tuple[set[_File], list[str]]:
    """The files that stand under several classes, as a few do in most real sets. And a warning."""
    groups = [list(range(len(files)))]
    for key in (attrgetter("name"), os.path.getsize, _digest):  # The cheapest first.
        alike = defaultdict(list)
        for number, group in enumerate(groups):
            for row in group:
                alike[number, key(files[row].path)].append(row)
        groups = [rows for rows in alike.values() if len(set(labels[rows].tolist())) > 1]
    if not groups:
        return set(), []
    copies = {files[row] for group in groups for row in group}
    example = " and ".join(str(files[row].path) for row in groups[0][:2])
    if len(groups) > _MULTI_LABEL_SHARE * (len(files) - len(copies) + len(groups)):
        raise multi_label(f"{example} are one image under two classes, as {len(groups):,} are")
    return copies, [
        f"Images that stand under two classes are left out: {len(groups):,}, as {example}."
    ]


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _matched(files: list[_File], pattern: str) -> NDArray[np.str_]:
    """What the pattern, or its first parentheses, finds in each path below its class folder."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}.") from None
    found = []
    for file in files:
        match = search(file.path.relative_to(file.folder).as_posix())
        if not match:
            raise TaskMismatch(
                f"{file.path} does not match the pattern {pattern!r}. Rename it, or widen that.",
                "one of its file names does not match the grouping pattern",
            )
        found.append(fold(match[1 if match.lastindex else 0] or ""))
    return np.array(found, dtype=str)
