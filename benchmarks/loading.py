"""Time and peak memory of reading a shard, at 100,000 and 1,000,000 rows.

    python benchmarks/loading.py [FORMAT ...]

Each reading runs in a fresh process. Memory is the peak above that process's size once its
libraries are loaded, as Linux counts it.
"""

import importlib
import multiprocessing
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from fedskew_client.data import read_shard
from fedskew_common.task.schema import Column, Task

ROWS = (100_000, 1_000_000)
NUMBERS = [f"number {at}" for at in range(16)]
CATEGORIES = [f"category {at}" for at in range(3)]
LEVELS = ["north", "south", "east", "west"]
TASK = Task(
    kind="table",
    label="outcome",
    classes=["ill", "well"],
    columns=[Column(name=name) for name in NUMBERS]
    + [Column(name=name, type="category", categories=LEVELS) for name in CATEGORIES],
)
SUFFIXES = {"csv": ".csv", "european-csv": ".csv", "parquet": ".parquet", "npz": ".npz"}
SLOW_SUFFIXES = {"xlsx": ".xlsx"}  # Only when named: writing the larger file takes minutes.


def write(form: str, rows: int, path: Path) -> None:
    rng = np.random.default_rng(0)
    if form == "npz":
        x = rng.normal(size=(rows, *TASK.input_shape)).astype(np.float32)
        np.savez(path, x=x, y=rng.integers(0, 2, rows))
        return
    numbers = rng.normal(100, 30, (rows, len(NUMBERS))).round(2)
    numbers[rng.random(numbers.shape) < 0.02] = np.nan
    frame = pd.DataFrame(numbers, columns=NUMBERS)
    for name in CATEGORIES:
        frame[name] = rng.choice(LEVELS, rows)
    frame["outcome"] = rng.choice(TASK.classes, rows)
    if form == "parquet":
        frame.to_parquet(path)
    elif form == "xlsx":
        frame.to_excel(path, index=False)
    else:
        frame.to_csv(path, index=False, **({} if form == "csv" else {"sep": ";", "decimal": ","}))


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024


def measure(path: Path) -> tuple[float, float]:
    for module in ("tables", "formats.delimited", "formats.typed", "formats.workbook"):
        importlib.import_module(f"fedskew_client.data.{module}")
    before, started = megabytes("VmRSS"), time.process_time()
    read_shard(path, TASK)
    return time.process_time() - started, megabytes("VmHWM") - before


def main() -> None:
    print("| Format | Rows | CPU seconds | Peak MB |\n|---|---|---|---|")
    for form in sys.argv[1:] or SUFFIXES:
        figures = []
        for rows in ROWS:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "shard" + (SUFFIXES | SLOW_SUFFIXES)[form])
                write(form, rows, path)
                with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                    seconds, memory = pool.apply(measure, (path,))
            print(f"| {form} | {rows:,} | {seconds:.2f} | {memory:,.0f} |", flush=True)
            figures.append(np.array([seconds, memory]))
        growth = figures[1] / figures[0]
        print(f"| {form} | x10 | x{growth[0]:.1f} | x{growth[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
