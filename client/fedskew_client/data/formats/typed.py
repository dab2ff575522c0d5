"""Files whose columns have types: Parquet, and those of Stata, SPSS and SAS."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from fedskew_client.data.formats.grid import Grid
from fedskew_client.data.limits import MAX_ROWS, MAX_TABLE_BYTES, require_at_most
from fedskew_client.data.paths import STATISTICS, files_under, is_parquet
from fedskew_common.base.errors import ShardError
from fedskew_common.task.schema import MAX_COLUMNS


def read_parquet(path: Path) -> Grid:
    if path.is_dir():
        parts = [str(file) for file in files_under(path) if is_parquet(file)]
        # Spark and Arrow may keep a column in the folders' names, as in ward=east/.
        folder = pyarrow.dataset.dataset(parts, partitioning="hive", partition_base_dir=str(path))
        _require_size(path, folder.count_rows(), len(folder.schema))
        table = folder.to_table()
    else:
        with pq.ParquetFile(path) as file:
            _require_size(path, file.metadata.num_rows, len(file.schema_arrow))
            table = file.read()
    # pandas saves an index without a name as such a column.
    header = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    indexes = (table.schema.pandas_metadata or {}).get("index_columns", [])
    return Grid(
        header,
        table.columns,
        np.arange(len(table)) + 1,
        indexes=[name for name in indexes if isinstance(name, str)],
    )


def read_statistics(path: Path) -> Grid:
    """A code that has a value label is read as the label, and a declared missing one as missing."""
    import pyreadstat

    form = STATISTICS[path.suffix.lower()]
    read = getattr(pyreadstat, f"read_{form}")
    try:
        _, about = read(path, metadataonly=True)
        _require_size(path, about.number_rows or 0, about.number_columns)
        frame, about = read(path)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ShardError(
            f"{path} cannot be read as a {path.suffix} file ({error}). Save it again, or as CSV."
        ) from None
    for name, labels in about.variable_value_labels.items():
        frame[name] = frame[name].map(labels).fillna(frame[name]).astype("str")
    columns = [pa.chunked_array([pa.array(frame[name], from_pandas=True)]) for name in frame]
    return Grid(list(frame), columns, np.arange(len(frame)) + 1)


def _require_size(path: Path, rows: int, columns: int) -> None:
    require_at_most(rows, MAX_ROWS, "rows", path)
    require_at_most(columns, MAX_COLUMNS, "columns", path)
    require_at_most(rows * columns, MAX_TABLE_BYTES // 2, "cells", path)
