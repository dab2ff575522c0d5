"""Private training on MNIST over ten sites, beside its rivals.

    python benchmarks/private.py SOURCE [ALPHA]

SOURCE is `mnist`, or a folder of its idx files. Rows are dealt evenly, or with ALPHA by Dirichlet
draws. The noise comes from each site's new secret, so no two runs are the same.
"""

import sys
import tempfile
from pathlib import Path

from opacus.accountants import RDPAccountant

from fedskew import LocalFederation
from fedskew.lab.partition.folder import partition
from fedskew_client.guard.ledger import read_record

SHARED = {"model": "cnn", "rounds": 6, "epochs": 1}
PRIVATE = {"epsilon": 3, "delta": 1e-5, "clip": 1, "lr": 2, "batch_size": 256}


def by_opacus(entries):
    accountant = RDPAccountant()
    for entry in entries:
        for _ in range(entry.steps):
            accountant.step(noise_multiplier=entry.noise, sample_rate=entry.rate)
    return accountant.get_epsilon(PRIVATE["delta"])


def main(source, alpha=None):
    split = {"alpha": float(alpha)} if alpha else {"scheme": "iid"}
    with tempfile.TemporaryDirectory() as shards:
        partition(source, Path(shards), **split)
        with LocalFederation(shards) as federation:
            private = federation.train(**SHARED, **PRIVATE)
            first, *others = private.privacy
            entries = read_record(federation._states[first]).of_job(private.job)
            most = max(site.epsilon for site in private.privacy.values())
            print(f"private: accuracy {private.accuracy:.4f}, epsilon at most {most:.4f}")
            print(f"by round: {[round(played.accuracy, 4) for played in private.rounds]}")
            print(f"{first}: {private.privacy[first]}")
            print(f"{first} by Opacus's accountant: {by_opacus(entries):.4f}")
            print(f"the commonest class: accuracy {private.baseline.accuracy:.4f}", flush=True)
            alone = federation.train(**SHARED, **PRIVATE, params={"exclude": ",".join(others)})
            print(f"{first} alone, private: accuracy {alone.accuracy:.4f}", flush=True)
            print(f"not private: accuracy {federation.train(**SHARED).accuracy:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
