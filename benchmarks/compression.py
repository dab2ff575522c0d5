"""What compression saves and costs on MNIST at alpha 1, over ten rounds of one epoch.

    python -m benchmarks.compression MNIST

MNIST is `mnist`, or a folder of its idx files. Bytes are the server's own count of its streams.
"""

import sys
import tempfile

from fedskew import LocalFederation
from fedskew.lab.partition.folder import partition
from tests.cluster import scrape

for seed in range(3):
    with tempfile.TemporaryDirectory() as shards:
        partition(sys.argv[1], shards, alpha=1, seed=seed)
        with LocalFederation(shards) as federation:
            counted = 0
            for compression in ("none", "8bit", "topk"):
                result = federation.train(epochs=1, seed=seed, compression=compression)
                received = scrape(federation.url)["fedskew_received_bytes_total"] - counted
                counted += received
                print(
                    f"seed {seed}, {compression}: accuracy {100 * result.accuracy:.2f},"
                    f" received {received:,.0f} bytes, upload_bytes {result.upload_bytes:,}",
                    flush=True,
                )
