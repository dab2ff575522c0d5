"""Each format of a table as one thing, a `Grid`."""

from pathlib import Path

from fedskew_client.data.formats.grid import Grid
from fedskew_client.data.paths import EXCEL, STATISTICS, is_parquet
from fedskew_common.task.schema import Reading


def read_grid(path: Path, reading: Reading, wanted: set[str]) -> Grid:
    """The header is the row that has most of the `wanted` names, which are folded."""
    if is_parquet(path):
        from fedskew_client.data.formats.typed import read_parquet

        return read_parquet(path)
    if path.suffix.lower() in STATISTICS:
        from fedskew_client.data.formats.typed import read_statistics

        return read_statistics(path)
    if path.suffix.lower() in EXCEL:
        from fedskew_client.data.formats.workbook import read_workbook

        return read_workbook(path, reading, wanted)
    from fedskew_client.data.formats.delimited import read_delimited

    return read_delimited(path, reading, wanted)
