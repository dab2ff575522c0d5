"""Time and peak memory on tables that are hard to read, and a wide one beside pandas.

    python -m benchmarks.hard_tables

Each file is drafted and read in a fresh process. Memory is that process's whole peak.
"""

import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd

from benchmarks.loading import megabytes
from fedskew_client.data import draft_task, read_shard
from fedskew_common.base.errors import ShardError

RNG = np.random.default_rng(0)


def labelled(values):
    return pd.DataFrame(values).add_prefix("c").assign(y=RNG.integers(2, size=len(values)))


def stray(path):
    labelled(RNG.normal(size=(40, 2))).to_excel(path, index=False)
    book = openpyxl.load_workbook(path)
    book.active["XFD1048576"] = "x"
    book.save(path)


def categories(path):
    codes = labelled(RNG.integers(900, size=(100_000, 20)))
    ("k" + codes.astype(str)).to_csv(path, index=False)


FILES = {
    "a stray cell in the far corner.xlsx": stray,
    "100,000 rows of 20 columns with 900 categories each.csv": categories,
    "1,000,000 rows of 20 numbers.parquet": lambda path: labelled(
        RNG.normal(size=(1_000_000, 20))
    ).to_parquet(path),
    "200 rows of 2,000 numbers.csv": lambda path: labelled(
        RNG.normal(size=(200, 2000)).round(3)
    ).to_csv(path, index=False),
    "2,000 rows of 2,000 numbers.csv": lambda path: labelled(
        RNG.normal(size=(2000, 2000)).round(3)
    ).to_csv(path, index=False),
}


def timed(work):
    started = time.process_time()
    return work(), time.process_time() - started


def measure(path):
    started = time.process_time()
    try:
        (task, _), drafting = timed(lambda: draft_task([path], "y"))
    except ShardError:
        return f"{time.process_time() - started:.2f} | refused | - | {megabytes('VmHWM'):,.0f}"
    _, reading = timed(lambda: read_shard(path, task))
    peak = megabytes("VmHWM")
    _, rival = timed(lambda: getattr(pd, f"read_{path.suffix[1:]}")(path))
    return f"{drafting:.2f} | {reading:.2f} | {rival:.2f} | {peak:,.0f}"


if __name__ == "__main__":
    print("| File | CPU seconds to draft | To read | For pandas to read | Peak MB |")
    for name, write in FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(f"| {name} | {pool.apply(measure, (path,))} |", flush=True)
