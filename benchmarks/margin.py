"""How often `fedskew measure` says differ, alike and undecided.

    python -m benchmarks.margin [REPEATS [DATA REAL_REPEATS]]

First on simulated scores: sites at 80% accuracy, identical or with the last exactly the
margin lower. Then, if DATA holds stroke/ and heart-disease/, on real rows dealt out at random,
with the real protocol and the default settings.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from benchmarks.heart import HEADER, HOSPITALS
from fedskew_client.data.draft import draft_task
from fedskew_client.data.paths import find_shards
from fedskew_common.base.seeds import derive_seed
from fedskew_common.stats.skew.comparison import MARGIN
from fedskew_common.stats.skew.gap import Verdict
from fedskew_server.jobs.measure.spec import MeasureSpec
from tests.common.stats.simulated import all_rows, diagnose
from tests.helpers import write_tables
from tests.support import run_in_memory, sites_of

SIMULATED = {
    "200 rows a site": ([200] * 5, {}),
    "2,000 rows a site": ([2000] * 5, {}),
    "6,000 rows a site": ([6000] * 5, {}),
    "6,000 rows at each of two sites": ([6000] * 2, {}),
    "1,500 rows at each of two sites": ([1500] * 2, {}),
    "8 patients of 200 rows, unrelated": ([8] * 5, {"visits": 200}),
    "8 patients of 200 rows, partly agreeing": ([8] * 5, {"visits": 200, "shared": 0.2}),
    "8 patients of 200 rows, all agreeing": ([8] * 5, {"visits": 200, "shared": 1}),
    "8 patients of 200 rows, agreement withheld": ([8] * 5, {"visits": 200, "tells": False}),
}


def simulated(case, gap, repeat):
    patients, settings = SIMULATED[case]
    seed = derive_seed(case, str(gap), repeat)
    accuracy = [0.8] * (len(patients) - 1) + [0.8 - gap]
    return diagnose(all_rows(seed, patients, accuracy, **settings), repeat)


def shuffled(frame, label, sites, repeat, spoil=lambda parts: None):
    dealt = np.array_split(np.random.default_rng(repeat).permutation(len(frame)), sites)
    parts = [frame.iloc[rows].copy() for rows in dealt]
    spoil(parts)
    with tempfile.TemporaryDirectory() as scratch:
        tables = {f"site-{number}": part for number, part in enumerate(parts)}
        paths = find_shards(write_tables(tables, Path(scratch, "sites")))
        task, _ = draft_task(list(paths.values()), label)
        return run_in_memory(sites_of(paths, Path(scratch), task), MeasureSpec(seed=repeat)).result


def spoil_columns(parts):
    parts[0]["chol"] /= 38.67  # In mmol/L.
    parts[1].fillna(0, inplace=True)
    parts[2]["sex"] = 1 - parts[2]["sex"]


def reverse_labels(parts):
    for part in parts[: (len(parts) - 1) // 2]:
        part["num"] = 1 - part["num"]


def real_cases(folder):
    files = [folder / f"heart-disease/processed.{name}.data" for name in HOSPITALS]
    heart = pd.concat(pd.read_csv(f, names=HEADER.split(","), na_values="?") for f in files)
    heart["num"] = (heart["num"] > 0).astype(int)
    stroke = pd.concat(map(pd.read_csv, sorted(folder.glob("stroke/countries/*.csv"))))
    return {
        "Heart rows, 4 sites": lambda n: shuffled(heart, "num", 4, n),
        "Stroke rows, 3 sites": lambda n: shuffled(stroke, "outcome", 3, n),
        "Heart, 3 column faults": lambda n: shuffled(heart, "num", 4, n, spoil_columns),
        "Heart, 1 of 4 reversed": lambda n: shuffled(heart, "num", 4, n, reverse_labels),
        "Heart, 3 of 8 reversed": lambda n: shuffled(heart, "num", 8, n, reverse_labels),
    }


def row(title, results):
    counts = Counter(result.verdict for result in results)
    bound = np.median([result.gap_bound or np.inf for result in results])
    conflicts = Counter(", ".join(result.conflicts) for result in results if result.conflicts)
    cells = [title, *(counts[name] for name in get_args(Verdict)), f"{bound:.3f}", dict(conflicts)]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main(repeats="200", data=None, real_repeats="20"):
    print(f"| Sites | {' | '.join(get_args(Verdict))} | Median bound | Conflicts |")
    for case in SIMULATED:
        for gap in (0, MARGIN, *[0.11] * ("patients" in case)):
            row(f"{case}, gap {gap}", [simulated(case, gap, n) for n in range(int(repeats))])
    for case, measured in real_cases(Path(data)).items() if data else ():
        row(case, [measured(repeat) for repeat in range(int(real_repeats))])


if __name__ == "__main__":
    main(*sys.argv[1:])
