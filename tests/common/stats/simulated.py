"""Federations simulated row by row, for checks that need thousands of them."""

import numpy as np
from scipy.special import ndtri

from fedskew_common.stats.errors import agreement_within, effective_groups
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


def all_rows(seed, patients, accuracy, *, visits=1, shared=0.0, tells=True, origins=5):
    """Two even classes, with foreign models scored on the training rows too.

    `accuracy` is origins x clients. `shared` is the part of a row's difficulty that is its
    patient's, and `tells` is whether the sites say how much a patient's rows agree.
    """
    rng = np.random.default_rng(seed)
    origins = min(origins, len(patients))
    accuracy = np.broadcast_to(accuracy, (origins, len(patients)))
    sites, parts = [], [{name(origin): {} for origin in range(origins)} for _ in range(2)]
    for client, count in enumerate(patients):
        drawn = []
        for reports, held in zip(parts, (count // 4, count - count // 4), strict=True):
            groups = np.repeat(np.arange(held), rng.integers(1, 2 * visits, held))
            own, rows = (_difficulty(rng, origins, size) for size in (held, len(groups)))
            hard = shared**0.5 * own[:, groups] + (1 - shared) ** 0.5 * rows
            labels = rng.integers(2, size=len(groups))
            for origin, right in enumerate(hard < ndtri(accuracy[:, client, None])):
                balanced = np.mean([right[labels == k].mean() for k in np.unique(labels)])
                told = tells and visits > 1 and held >= 5
                agreement = agreement_within(right * 1.0, groups) if told else None
                if origin != client or reports is parts[0]:
                    reports[name(origin)][name(client)] = Reported(
                        right.mean(), balanced, 0, agreement
                    )
            drawn.append((groups, labels))
        (groups, test), (_, train) = drawn
        uneven = concentration(np.bincount(np.r_[test, train], minlength=2))
        sites.append(Sample(name(client), len(train), len(test), effective_groups(groups), uneven))
    return Evidence(sites, 2, *parts)


def _difficulty(rng, origins, size):
    return 0.7**0.5 * rng.normal(size=size) + 0.3**0.5 * rng.normal(size=(origins, size))


def name(client):
    return f"site-{client:03d}"


def transfer(membership, within=0.9, across=0.3):
    """Recall for clients whose models work only on clients with the same number."""
    membership = np.asarray(membership)
    return np.where(membership[:10, None] == membership, within, across)[:, :, None]


def diagnose(evidence, seed, margin=None):
    return diagnosis.diagnose(Accuracies.of(evidence), seed, margin)
