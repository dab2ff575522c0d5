"""Federations simulated row by row, for checks that need thousands of them."""

import numpy as np

from fedskew_common.stats.errors import effective_groups
from fedskew_common.stats.skew import diagnosis
from fedskew_common.stats.skew.accuracies.comparison import Accuracies
from fedskew_common.stats.skew.accuracies.evidence import Evidence, Reported
from fedskew_common.stats.skew.comparison import Sample
from fedskew_common.stats.skew.metrics import concentration


def federation(
    seed,
    test_rows,
    shares,
    recall=0.85,
    *,
    origins=10,
    visits=1,
    count_groups=True,
    noise_scale=0.0,
):
    """`shares` is classes, or clients x classes. `recall` is origins x clients x classes.

    A row that is hard for one model is hard for the others. A patient's visits all say the same.
    """
    rng = np.random.default_rng(seed)
    clients, classes = len(test_rows), np.shape(shares)[-1]
    origins = min(origins, clients)
    shares = np.broadcast_to(shares, (clients, classes))
    recall = np.broadcast_to(recall, (origins, clients, classes))
    noise_scale = np.broadcast_to(noise_scale, clients)
    sites, reports = [], {name(origin): {} for origin in range(origins)}
    for client, rows in enumerate(test_rows):
        patients = max(1, rows // visits)
        groups = np.repeat(np.arange(patients), rng.integers(1, 2 * visits, patients))
        labels = rng.choice(classes, patients, p=shares[client])[groups]
        shared = rng.random((origins, patients)) < 0.7
        difficulty = np.where(shared, rng.random(patients), rng.random((origins, patients)))
        right = difficulty[:, groups] < recall[:, client, labels]
        train = rng.choice(classes, 3 * patients, p=shares[client])
        train = np.repeat(train, rng.integers(1, 2 * visits, len(train)))
        counts = np.bincount(np.concatenate([labels, train]), minlength=classes)
        balanced = np.mean([right[:, labels == k].mean(axis=1) for k in np.unique(labels)], axis=0)
        scale = float(noise_scale[client])
        accuracy = (right.mean(axis=1) + rng.laplace(0, scale, origins)).clip(0, 1)
        units = effective_groups(groups) if count_groups else len(labels)
        label_number = None if scale else concentration(counts)
        sites.append(Sample(name(client), len(train), len(labels), units, label_number))
        for origin in range(origins):
            reports[name(origin)][name(client)] = Reported(
                accuracy[origin], None if scale else balanced[origin], scale
            )
    return Evidence(sites, classes, reports)


def name(client):
    return f"site-{client:03d}"


def transfer(membership, within=0.9, across=0.3):
    """Recall for clients whose models work only on clients with the same number."""
    membership = np.asarray(membership)
    return np.where(membership[:10, None] == membership, within, across)[:, :, None]


def diagnose(evidence, seed):
    return diagnosis.diagnose(Accuracies.of(evidence), seed)
