"""Drafting a table's task: what each column is, and which should not be used."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedskew_client.data.cells import are_numbers, distinct, numbers
from fedskew_client.data.contents import listed, multi_label
from fedskew_client.data.holdout import Numbers
from fedskew_client.data.read import readable
from fedskew_client.data.sheets import Sheet, read_sheet
from fedskew_client.data.spelling import gathered, spellings
from fedskew_client.data.tables import labelled, refuse_combined
from fedskew_common.base.errors import InputError, ShardError
from fedskew_common.task.schema import MAX_CATEGORIES, MAX_CLASSES, MAX_NAME, Reading, Task, fold

_ID_NAME = re.compile(r"(.*[\W_])?(id|uid|uuid|mrn)|(patient|subject|record|case|user)id")
_DATE = r"[0-9]{1,4}[-/.](?:[0-9]{1,2}|[A-Za-z]{3})[-/.][0-9]{2,4}(?:[ T].*)?"
_WITH_UNIT = r"-?[$€£¥]? ?-?[0-9][0-9., ]*(?:[%$€£¥]|[A-Za-zµ°/]{1,6})?"
# Fewer rows than this say little about what a column is.
_ENOUGH_ROWS = 20


@dataclass(frozen=True)
class Choices:
    """What the user has said about the columns."""

    label: str | None
    group: str | None
    ignore: Sequence[str]
    categories: Sequence[str]
    aliases: Mapping[str, Sequence[str]]
    missing: Sequence[str]


def draft_table(
    paths: Sequence[Path], choices: Choices, reading: Reading
) -> tuple[Task, list[str]]:
    sheets, label = _read(paths, choices, reading)
    warnings = [warning for sheet in sheets for warning in sheet.warnings]
    names = {fold(name): name for name in spellings(_all_names(sheets))}
    for name in [*filter(None, [choices.group]), *choices.ignore, *choices.categories]:
        if fold(name) not in names:
            raise InputError(f"There is no column {name!r}, only {listed(names.values(), 30)}.")
    labels = _joined(sheets, fold(label))
    classes = gathered(_labels(labels, label), choices.aliases)
    number = {fold(a): at for at, c in enumerate(classes) for a in [c, *choices.aliases.get(c, [])]}
    codes, values = distinct(labels)
    y = np.array([number[value] for value in values])[codes]
    if lone := [name for name, rows in zip(classes, np.bincount(y), strict=False) if rows == 1]:
        warnings.append(f"Classes with a single row, perhaps mistyped: {listed(lone)}.")
    if len(classes) == 1:
        warnings.append(f"The samples have only the class {classes[0]!r}. Add the others.")

    ignore, columns = {fold(name) for name in choices.ignore}, []
    coded = {fold(name) for name in choices.categories}
    for key in sorted(names.keys() - ignore - {fold(label), fold(choices.group or "")}):
        holders = [sheet for sheet in sheets if key in sheet.names]
        column = (
            _draft_column(holders, key, names[key], key in coded)
            if len(holders) > len(sheets) / 2
            else f"is in only {len(holders)} of the {len(sheets)} files"
        )
        if isinstance(column, str):
            ignore.add(key)
            warnings.append(f"Column {names[key]!r} {column}, so it is ignored.")
            continue
        columns.append(column[0])
        has = np.repeat([key in s.names for s in sheets], [len(s.cells) for s in sheets])
        if _gives_away(column[1], y[has]):
            warnings.append(
                f"Column {names[key]!r} all but gives the label away. "
                "Ignore it (--ignore) unless it is known before the label is."
            )
    if not columns:
        raise InputError(f"No column is left to learn from. {' '.join(warnings)}")
    task = {
        "kind": "table",
        "label": names[fold(label)],
        "classes": classes,
        "columns": columns,
        "missing": choices.missing,
        "group": choices.group and names[fold(choices.group)],
        "ignore": [names[key] for key in sorted(ignore)],
        "aliases": choices.aliases,
        "reading": reading,
    }
    return Task.parse(task, "The drafted task"), warnings


def _read(paths: Sequence[Path], choices: Choices, reading: Reading) -> tuple[list[Sheet], str]:
    label, sheets = choices.label, []
    expected = [*filter(None, [label, choices.group]), *choices.ignore, *choices.categories]
    for path in paths:
        with readable(path):
            sheet = read_sheet(path, reading, expected, choices.missing)
        if not label:
            columns = listed(sheet.names.values(), 30)
            raise InputError(f"Name the label's column with --label. {path} has {columns}.")
        if "," in label and all(fold(part) in sheet.names for part in label.split(",")):
            raise multi_label(f"{label!r} names several columns")
        sheets.append(labelled(sheet, label))
    return sheets, label or ""


def _all_names(sheets: Sequence[Sheet]) -> Counter[str]:
    return Counter(name for sheet in sheets for name in sheet.names.values())


def _joined(sheets: Sequence[Sheet], key: str) -> pd.Series:
    return pd.concat([sheet.cells[key] for sheet in sheets], ignore_index=True)


def _labels(cells: pd.Series, label: str) -> list[str]:
    counts = cells.value_counts()
    if len(counts) > MAX_CLASSES or _mostly_distinct(len(counts), len(cells)):
        raise ShardError(
            f"The label {label!r} has {len(counts):,} values in {len(cells):,} rows. fedskew "
            f"classifies, into at most {MAX_CLASSES:,} classes: name another column, or bin this."
        )
    labels = spellings(counts.to_dict())
    folded = {fold(name) for name in labels}
    for name in labels:
        refuse_combined(name, folded, f"Column {label!r}")
    return labels


def _mostly_distinct(values: int, rows: int) -> bool:
    return rows >= _ENOUGH_ROWS and values > rows / 2


def _draft_column(
    sheets: Sequence[Sheet], key: str, name: str, coded: bool
) -> tuple[dict[str, Any], pd.Series] | str:
    """The column's entry in the task and its values; or what is wrong with it."""
    cells = _joined(sheets, key)
    counts = cells[cells != ""].value_counts()
    texts, rows = counts.index.to_series(), int(counts.sum())
    if not rows:
        return "is empty"
    if not coded:
        if _ID_NAME.fullmatch(key):
            repeats = any(sheet.cells[key].duplicated().any() for sheet in sheets)
            return "looks like an id" + (" (if a patient's, name it with --group)" * repeats)
        numeric = are_numbers(texts)
        # Among many numbers, some text is a mistake to report, not a category.
        if numeric.all() or (numeric.sum() >= 5 and numeric.mean() > 0.5):
            parts = [numbers(sheet, sheet.cells[key]) for sheet in sheets]
            if all(len(p) >= _ENOUGH_ROWS and (np.diff(np.sort(p)) == 1).all() for p in parts):
                return "counts the rows like an id"
            return {"name": name}, pd.Series(np.concatenate(parts))
        if texts.str.fullmatch(_DATE).all():
            return "holds dates (turn them into ages or durations to use them)"
        if len(counts) > 10 and texts.str.fullmatch(_WITH_UNIT).all():
            return "holds numbers with units (remove those to use it)"
        if _mostly_distinct(len(counts), rows) or texts.str.len().max() > MAX_NAME:
            return "looks like an id or free text"
    if len(counts) > MAX_CATEGORIES:
        return f"has more than {MAX_CATEGORIES:,} categories"
    entry = {"name": name, "type": "category", "categories": spellings(counts.to_dict())}
    return entry, pd.Series(distinct(cells)[0])


def _gives_away(values: pd.Series, y: Numbers) -> bool:
    """Whether the column alone is wrong at most a fiftieth as often as the commonest class."""
    baseline = len(y) - np.bincount(y).max()
    if len(y) < _ENOUGH_ROWS or baseline < 5:
        return False
    codes, seen = pd.factorize(values, sort=True, use_na_sentinel=False)
    if len(seen) <= len(y) / 5:
        pairs = pd.DataFrame({"value": codes, "y": y}).value_counts()
        mistakes = len(y) - pairs.groupby(level="value").max().sum()
    else:
        # With many values, see whether thresholds part the classes. Ties must not sort by class.
        order = np.lexsort((np.random.default_rng(0).random(len(y)), codes))
        mistakes = (np.count_nonzero(np.diff(y[order])) - len(np.unique(y)) + 1) / 2
    return bool(mistakes <= baseline / 50)
