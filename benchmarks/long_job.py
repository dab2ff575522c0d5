"""Show that a late round of a long job costs what an early one does.

python -m benchmarks.long_job [ROUNDS]

A round's time is that from one stored event to the next, so it includes the checkpoint. Each figure
is the median of the 100 rounds up to the one named.
"""

import statistics
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from fedskew import LocalFederation
from tests.support import write_blobs

MOST = 1.2


def main(rounds, folder):
    times = []

    def note(event):
        if event.kind in ("enrolled", "round"):
            times.append(event.time)

    with LocalFederation(write_blobs(folder, clients=2), workers=1) as federation:
        federation.train(rounds=rounds, epochs=1, on_event=note)
    seconds = [later - earlier for earlier, later in pairwise(times)]
    ends = sorted({100, *range(1000, rounds, 1000), rounds})
    medians = {end: statistics.median(seconds[end - 100 : end]) for end in ends}
    for end, median in medians.items():
        print(f"round {end:,}: {1000 * median:.1f} ms")
    ratio = medians[rounds] / medians[100]
    print(f"round {rounds:,} takes {ratio:.2f} times as long as round 100")
    return ratio > MOST


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 4000, Path(scratch)))
