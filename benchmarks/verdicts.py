"""How often `fedskew measure` is right about numbers and survival times.

    python -m benchmarks.verdicts DATA [REPEATS [NAME ...]]

DATA holds exams/, wine/, dialysis/ and breast-survival/. Real rows are shuffled over sites, so
that the sites are alike. Then one site's label is shifted by a standard deviation, or its strongest
column is mirrored about the mean. Every setting is the default.
"""

import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from fedskew_client.data.draft import draft_task
from fedskew_client.data.paths import find_shards
from fedskew_common.base.seeds import derive_seed
from fedskew_server.jobs.measure.spec import MeasureSpec
from tests.helpers import write_tables
from tests.support import run_in_memory, sites_of

ROWS, SITES, LEAST = 2400, 6, 150


@dataclass(frozen=True)
class Data:
    files: str
    roles: dict
    shifted: str
    strongest: str
    site: str | None = None
    """The column of the real sites, whose sizes are tried too."""
    unused: list = field(default_factory=list)

    def read(self, folder):
        files = sorted(folder.glob(self.files))
        frames = [pd.read_csv(file, sep=None, engine="python") for file in files]
        return pd.concat(frames, ignore_index=True).drop(columns=self.unused)


SURVIVAL = {"label": "event", "time": "time"}
DATA = {
    "exams": Data(
        "exams/*.csv", {"label": "normexam"}, "normexam", "standLRT", "school", ["student"]
    ),
    "wine": Data("wine/*.csv", {"label": "quality", "target": "number"}, "quality", "alcohol"),
    "dialysis": Data("dialysis/*.csv", SURVIVAL, "time", "age", "center"),
    "breast": Data(
        "breast-survival/*.csv", {"label": "E", "time": "T"}, "T", "age_at_index", unused=["part"]
    ),
}


def measured(frame, data, change, seed):
    rng = np.random.default_rng(derive_seed(data.files, change, seed))
    rows = min(ROWS, len(frame))
    sizes = LEAST + rng.multinomial(rows - SITES * LEAST, rng.dirichlet(np.ones(SITES)))
    if change == "real sizes":
        sizes = frame[data.site].value_counts().to_numpy()
    frame = frame.drop(columns=data.site or [])
    dealt = np.split(rng.permutation(len(frame))[: sizes.sum()], np.cumsum(sizes)[:-1])
    sites = [frame.iloc[positions].copy() for positions in dealt]
    if change == "shifted":
        sites[0][data.shifted] += frame[data.shifted].std()
    if change == "reversed":
        sites[0][data.strongest] = 2 * frame[data.strongest].mean() - sites[0][data.strongest]
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_tables({f"site-{n:02}": s for n, s in enumerate(sites)}, Path(scratch, "s"))
        paths = find_shards(folder)
        task, _ = draft_task(list(paths.values()), **data.roles)
        return run_in_memory(sites_of(paths, Path(scratch), task), MeasureSpec(seed=seed)).result


def main(folder, repeats, names):
    print("| Data | Sites | Called skewed | Above the noise floor | Just that site named |")
    for name in names:
        data = DATA[name]
        frame = data.read(folder)
        for change in ("shuffled", "shifted", "reversed", *["real sizes"] * bool(data.site)):
            runs = repeats // 2 if change == "real sizes" else repeats
            found = [measured(frame, data, change, seed) for seed in range(runs)]
            skewed = sum(result.skewed for result in found)
            above = sum(result.dataskew > result.noise_floor for result in found)
            named = sum(result.outliers == ["site-00"] for result in found)
            print(f"| {name} | {change} | {skewed} of {runs} | {above} | {named} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 100, sys.argv[3:] or DATA)
