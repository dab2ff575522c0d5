"""How long `fedskew explain` takes once the sites have read their rows.

    python -m benchmarks.explain_speed

Ten sites, each with 40 numeric and 10 categorical columns and a label, answer one after the other
in this process, so the time is that of all sites together.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from fedskew_client.data import draft_task, find_shards
from fedskew_server.jobs.explain.spec import ExplainSpec
from tests.support import run_in_memory, sites_of


def table(rows, rng, shift):
    numbers = rng.normal(size=(rows, 40)) + shift * (np.arange(40) < 5)
    frame = pd.DataFrame((100 + 15 * numbers).round(1)).add_prefix("n")
    frame = frame.mask(rng.random(frame.shape) < 0.03)
    for at in range(10):
        frame[f"c{at}"] = pd.Categorical.from_codes(rng.integers(4, size=rows), list("abcd"))
    risk = numbers[:, :8].sum(axis=1) / 3 + rng.logistic(size=rows)
    return frame.assign(outcome=np.where(risk > 0, "ill", "well"))


def seconds(rows):
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(10):
            table(rows, rng, number / 20).to_parquet(Path(scratch, f"site-{number}.parquet"))
        paths = find_shards(Path(scratch))
        task, _ = draft_task([paths["site-0"]], "outcome")
        sites = sites_of(paths, Path(scratch, ".state"), task)
        assert all(site.shard.sha256 for site in sites)
        wall, cpu = time.perf_counter(), time.process_time()
        result = run_in_memory(sites, ExplainSpec()).result
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{rows:,} rows a site: {wall:.1f} s, CPU {cpu:.1f} s, {len(result.findings)} findings")
    return wall


if __name__ == "__main__":
    small, large = seconds(10_000), seconds(100_000)
    print(f"Ten times the rows took {large / small:.1f} times as long.")
