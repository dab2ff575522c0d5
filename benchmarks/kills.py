"""Kill the server at random moments, and compare every job with an undisturbed run.

python -m benchmarks.kills [KILLS [secure]]
"""

import logging
import random
import sys
import tempfile
import time
from pathlib import Path

from fedskew import MeasureSpec, TrainSpec
from fedskew.lab.partition.folder import partition
from fedskew_client.data import find_shards
from tests.cluster import Clients, ServerProcess, comparable

SPECS = [
    MeasureSpec(min_steps=60),
    TrainSpec(strategy="fedadam", rounds=6, epochs=2, fraction=0.6),
    TrainSpec(strategy="scaffold", rounds=6, epochs=2),
]


logging.disable(logging.WARNING)  # Each kill would have every client say that it reconnects.


def main(kills, secure, folder):
    partition("digits", folder / "shards", clients=5)
    rng, done, wrong = random.Random(0), 0, 0
    with ServerProcess(folder / "server") as server:
        coordinator = server.coordinator
        clients = Clients(coordinator, folder)
        clients.start_all(find_shards(folder / "shards"))
        undisturbed = []
        for spec in (spec.model_copy(update={"secure": secure}) for spec in SPECS):
            started = time.monotonic()
            result = coordinator.wait(coordinator.submit(spec).id)
            undisturbed.append((spec, comparable(result), time.monotonic() - started))
        while done < kills:
            spec, expected, seconds = undisturbed[done % len(SPECS)]
            job, moment = coordinator.submit(spec), rng.uniform(0, seconds)
            time.sleep(moment)
            if coordinator.job(job.id).ended:
                continue  # Too late to disturb it.
            server.kill()
            server.start()
            same = comparable(coordinator.wait(job.id)) == expected
            done, wrong = done + 1, wrong + (not same)
            print(f"{getattr(spec, 'strategy', 'measure')} killed at {moment:.2f} s: same={same}")
        clients.close()
    print(f"{done} kills, {wrong} results differ")
    return wrong


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        kills = int(sys.argv[1]) if sys.argv[1:] else 20
        sys.exit(main(kills, "secure" in sys.argv[2:], Path(scratch)))
