"""What a sweep found, as tables and figures."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from fedskew.lab.sweep.auc import niro_auc
from fedskew.lab.sweep.config import Config
from fedskew.lab.sweep.running import Record
from fedskew_common.base.errors import InputError
from fedskew_common.task.scores import Score
from fedskew_common.task.targets import DEFAULT_TARGET, find_target
from fedskew_server.pages.blocks import Block, Section, Table, Text, by_round, line_chart

_COLUMNS = ["accuracy", "balanced_accuracy", "f1", "kappa", "worst_accuracy", "accuracy_spread"]
_COLUMNS += ["dataskew", "noise_floor", "skewed", "model_sha256"]
_LATER_COLUMNS = ["mae", "rmse", "r2", "c_index"]  # Last, so that no earlier column moves.

BySeed = dict[int, Record]


def tidy_rows(records: Iterable[Record]) -> list[list[Any]]:
    header = [
        "dataset",
        "split",
        "alpha",
        "seed",
        "method",
        "niro",
        "hellinger",
        *_COLUMNS,
        "missing",
        "error",
        *_LATER_COLUMNS,
    ]
    return [header] + [
        [
            *(r.cell.dataset, r.cell.split_label, r.cell.split.alpha, r.cell.split.seed),
            *(r.cell.method, r.niro, r.hellinger),
            *((r.result or {}).get(column) for column in _COLUMNS),
            len(r.result["missing"]) if r.result else None,
            r.error,
            *((r.result or {}).get(column) for column in _LATER_COLUMNS),
        ]
        for r in records
    ]


class Summary:
    def __init__(self, records: Iterable[Record]) -> None:
        self._failed: list[Record] = []
        self._rows: dict[tuple[str, str], dict[str, BySeed]] = defaultdict(dict)
        for record in records:
            cell = record.cell
            methods = self._rows[cell.dataset, cell.split_label]
            by_seed = methods.setdefault(cell.method, {})
            if record.result and (cell.method == "measure" or _score(record) is not None):
                by_seed[cell.split.seed] = record
            else:
                self._failed.append(record)
        methods_seen = dict.fromkeys(method for row in self._rows.values() for method in row)
        self._trained = [method for method in methods_seen if method != "measure"]
        self._strategies = [method for method in self._trained if method != "pooled"]
        self._datasets = list(dict.fromkeys(dataset for dataset, _ in self._rows))
        mains = {_main(record) for record in self._finished()}
        if len(mains) > 1:
            raise InputError("These data sets have different targets. Give each its own sweep.")
        self._main = mains.pop() if mains else find_target(DEFAULT_TARGET).scores[0]
        self._scale, self._form = (100, ".1f") if self._main.percent else (1, ".3f")

    def tables(self) -> list[Table]:
        rows = [
            [
                *key,
                _spread([_value(r, "dataskew") for r in row.get("measure", {}).values()], ".3f"),
                *(
                    _spread([self._scale * _score(r) for r in row.get(m, {}).values()], self._form)
                    for m in self._trained
                ),
            ]
            for key, row in self._rows.items()
        ]
        score = self._main.title + " (%)" * self._main.percent
        title = f"Dataskew and final {score}: mean \N{PLUS-MINUS SIGN} SD over seeds"
        tables = [Table(title, ["Data", "Split", "Dataskew", *self._trained], rows)]
        tables += [self._paired(base) for base in ("fedavg", "pooled") if base in self._trained]
        return [table for table in (*tables, self._auc()) if table.rows and len(table.header) > 2]

    def sections(self, config: Config) -> list[Section]:
        failed = [
            Text(
                f"{r.cell.dataset}, {r.cell.split_label}, {r.cell.method}: {r.error or 'no score'}",
                "warning",
            )
            for r in self._failed
        ]
        curves: list[Block] = [
            by_round(
                f"{dataset}, {split}",
                f"Test {self._main.title}, mean over seeds",
                series,
                percent=self._main.percent,
            )
            for (dataset, split), row in self._rows.items()
            if (series := {m: _mean_curve(row[m]) for m in self._trained if row.get(m)})
        ]
        versions = {json.dumps(_value(r, "versions")) for r in self._finished()}
        repeating: list[Block] = [
            Text(text, "code") for text in (config.model_dump_json(), *sorted(versions))
        ]
        sections = [
            Section("Results", [*self.tables(), *failed]),
            Section(
                "Skew against alpha", [c for name in self._datasets for c in self._by_alpha(name)]
            ),
            Section("Convergence", curves),
            Section("To repeat this sweep", repeating),
        ]
        return [section for section in sections if section.blocks]

    def _paired(self, base: str) -> Table:
        """Runs with one seed share their split and starting weights, so they are pairs."""
        others = [method for method in self._strategies if method != base]
        rows = []
        for key, row in self._rows.items():
            baseline = row.get(base, {})
            differences = (
                [
                    self._scale * self._main.sign * (_score(r) - _score(baseline[seed]))
                    for seed, r in row.get(m, {}).items()
                    if seed in baseline
                ]
                for m in others
            )
            rows.append([*key, *(_spread(values, f"+{self._form}") for values in differences)])
        title = f"{'Points' if self._main.percent else self._main.heading} ahead of {base}"
        return Table(f"{title}, paired by seed", ["Data", "Split", *others], rows)

    def _auc(self) -> Table:
        rows = []
        for dataset in self._datasets if self._main.percent else []:
            for method in self._strategies:
                splits = [
                    row[method].values()
                    for (name, _), row in self._rows.items()
                    if name == dataset and row.get(method)
                ]
                niros = [statistics.mean(record.niro for record in split) for split in splits]
                accuracies = [statistics.mean(map(_score, split)) for split in splits]
                if auc := niro_auc(niros, accuracies):
                    covered = f"{auc.low:.3f} to {auc.high:.3f}"
                    rows.append([dataset, method, f"{auc.area:.2f}", covered, f"{auc.mean:.2f}"])
        return Table(
            "NIRo-AUC", ["Data", "Strategy", "Area", "NIRo range", "Area over range"], rows
        )

    def _by_alpha(self, dataset: str) -> list[Block]:
        values: dict[str, dict[str, dict[float, list[float]]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(list))
        )
        for record in self._finished():
            split = record.cell.split
            if record.cell.dataset == dataset and split.alpha is not None:
                line = f"{split.scheme}, {split.clients} clients"
                values["NIRo"][line][split.alpha].append(record.niro)
                if record.cell.method == "measure":
                    values["Dataskew"][line][split.alpha].append(_value(record, "dataskew"))
        return [
            line_chart(
                f"{metric} of {dataset}",
                "Dirichlet alpha",
                f"{metric}, mean over seeds",
                {
                    line: {a: statistics.mean(v) for a, v in points.items()}
                    for line, points in lines.items()
                },
                x_axis={"type": "log", "exponentformat": "power"},
                y_axis={"rangemode": "tozero"},
            )
            for metric, lines in sorted(values.items())
        ]

    def _finished(self) -> list[Record]:
        return [r for row in self._rows.values() for seeds in row.values() for r in seeds.values()]


def markdown(table: Table) -> str:
    lines = [table.header, ["---"] * len(table.header), *table.rows]
    text = "\n".join(
        f"| {' | '.join(str(c).replace('|', '&#124;') for c in line)} |" for line in lines
    )
    return f"## {table.title}\n\n{text}\n"


def _value(record: Record, key: str) -> Any:
    return (record.result or {})[key]


def _main(record: Record) -> Score:
    return find_target((record.result or {}).get("target", DEFAULT_TARGET)).scores[0]


def _score(record: Record) -> Any:
    return _value(record, _main(record).name)


def _mean_curve(by_seed: BySeed) -> list[float]:
    curves = ([played[_main(r).name] for played in _value(r, "rounds")] for r in by_seed.values())
    return [statistics.mean(values) for values in zip(*curves, strict=True)]


def _spread(values: Sequence[float], form: str) -> str:
    if not values:
        return "not run"
    mean = format(statistics.mean(values), form)
    if len(values) == 1:
        return mean
    return f"{mean} \N{PLUS-MINUS SIGN} {statistics.stdev(values):{form.lstrip('+')}}"
