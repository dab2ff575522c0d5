"""The files that a sweep leaves beside its cells."""

from pathlib import Path

from fedskew.lab.sweep.config import Config, cells_of
from fedskew.lab.sweep.running import Record, stored
from fedskew.lab.sweep.summary import Summary, markdown, tidy_rows
from fedskew_common.base.files import write_text
from fedskew_server.pages.blocks import Text
from fedskew_server.pages.render import report
from fedskew_server.pages.spreadsheet import csv_text

CONFIG_FILE = "sweep.json"


def records_in(out: Path, config: Config) -> list[Record]:
    return [record for cell in cells_of(config) if (record := stored(out, cell))]


def sweep_report(out: Path) -> str:
    config = Config.model_validate_json((out / CONFIG_FILE).read_bytes())
    records, total = records_in(out, config), len(cells_of(config))
    sections = Summary(records).sections(config)
    if len(records) < total:
        unfinished = f"{len(records)} of {total} cells have run. The same command runs the rest."
        sections[0].blocks.insert(0, Text(unfinished, "warning"))
    return report(f"Sweep over {', '.join(config.datasets)}", sections)


def write_outputs(out: Path, config: Config) -> Summary:
    records = records_in(out, config)
    summary = Summary(records)
    write_text(out / CONFIG_FILE, config.model_dump_json(indent=2) + "\n")
    write_text(out / "results.csv", csv_text(tidy_rows(records)))
    write_text(out / "tables.md", "\n".join(map(markdown, summary.tables())))
    write_text(out / "report.html", sweep_report(out))
    return summary
