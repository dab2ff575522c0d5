"""Who gets which unit. A unit is a row, or all the rows of one patient."""

import numpy as np
from numpy.typing import NDArray

from fedskew.lab.partition.spec import Split
from fedskew_common.base.errors import InputError
from fedskew_common.stats.arrays import Integers, Mask

Shares = NDArray[np.float64]


def draw_shares(split: Split, clients: int, counts: Integers, rng: np.random.Generator) -> Shares:
    """Each client's share of each class; or one row, of shares of everything."""
    if split.labels:
        return _few_labels(split.labels, clients, counts, rng)
    if split.alpha is None:
        return np.full((1, clients), 1 / clients)
    if split.scheme == "balanced-dirichlet":
        return _balanced(split.alpha, clients, counts, rng)
    rows = 1 if split.scheme == "quantity" else len(counts)
    return np.array([dirichlet(split.alpha, clients, rng) for _ in range(rows)])


def dirichlet(alpha: float, size: int, rng: np.random.Generator) -> Shares:
    """Drawn in logs, as Gamma(a + 1) * U^(1/a), since Gamma(a) is 0.0 for tiny a."""
    logs = np.log(rng.gamma(alpha + 1, size=size)) - rng.exponential(size=size) / alpha
    weights: Shares = np.exp(logs - logs.max())
    return weights / float(weights.sum())


def deal(labels: Integers, shares: Shares, rng: np.random.Generator) -> Integers:
    """The client of each unit."""
    strata = labels if len(shares) > 1 else np.zeros_like(labels)
    owed = np.zeros(shares.shape[1])
    dealt = []
    for share, total in zip(shares, np.bincount(strata, minlength=len(shares)), strict=True):
        exact = share * total
        counts = np.floor(exact).astype(np.int64)
        # Spare units go to those whom rounding has cost most so far, so it does not add up.
        owed += exact - counts
        claim = np.where(exact > counts, owed, -np.inf)
        spare = np.argsort(-claim, kind="stable")[: total - counts.sum()]
        counts[spare] += 1
        owed[spare] -= 1
        dealt.append(np.repeat(np.arange(len(share)), counts))
    owner = np.empty_like(labels)
    owner[np.lexsort((rng.random(len(labels)), strata))] = np.concatenate(dealt)
    return owner


def top_up(owner: Integers, labels: Integers, liking: Shares, least: int) -> Integers:
    """Move units from the largest holders until every client has `least`.

    `liking` (clients x classes) says which classes a client should get if the holder has them.
    Units of one class move in order, so the caller shuffles.
    """
    owner = owner.copy()
    sizes = np.bincount(owner, minlength=len(liking))
    for client in np.flatnonzero(sizes < least):
        while sizes[client] < least:
            liked = (liking[client][labels] > 0) & (sizes[owner] > least)
            holders = np.unique(owner[liked]) if liked.any() else np.arange(len(sizes))
            donor = holders[sizes[holders].argmax()]
            offered = np.flatnonzero((owner == donor) & (liked | ~liked.any()))
            moved = offered[: min(least - sizes[client], sizes[donor] - least)]
            owner[moved] = client
            sizes[[client, donor]] += len(moved), -len(moved)
    return owner


def matched(
    owner: Integers, labels: Integers, trains: Mask, clients: Integers, least: int
) -> Integers:
    """Trade away these clients' test units of classes that they do not train on, where possible.

    `trains` is clients x classes. Every client keeps `least` units, and gets only its own classes.
    """
    owner = owner.copy()
    held = np.zeros(trains.shape, np.int64)
    np.add.at(held, (owner, labels), 1)
    waiting = clients.tolist()

    def move(label: int, giver: int, taker: int) -> None:
        if taker not in waiting:  # It now counts as topped up too.
            waiting.append(taker)
        owner[np.argmax((owner == giver) & (labels == label))] = taker
        held[[giver, taker], label] += -1, 1

    for client in waiting:
        strays = held[client] * ~trains[client] * trains.any(axis=0)
        for label in np.repeat(np.arange(len(strays)), strays).tolist():
            if not held[client, label]:  # An earlier trade has passed it on.
                continue
            sizes = held.sum(axis=1)
            taker = int(np.argmax(trains[:, label] * sizes))
            sizes[[client, taker]] += -1, 1
            chain = [] if sizes[client] >= least else _chain(client, held, trains, sizes - least)
            if chain is not None:
                for step in [(label, client, taker), *chain]:
                    move(*step)
    return owner


def _chain(
    client: int, held: Integers, trains: Mask, spare: Integers
) -> list[tuple[int, int, int]] | None:
    """The fewest moves (class, giver, taker) that bring `client` someone's spare unit."""
    chains: dict[int, list[tuple[int, int, int]]] = {client: []}
    waiting, untried = [client], np.ones(trains.shape[1], bool)
    for taker in waiting:
        for label in np.flatnonzero(trains[taker] & untried).tolist():
            untried[label] = False
            holders = np.flatnonzero(held[:, label])
            for giver in holders[np.argsort(-spare[holders], kind="stable")].tolist():
                if giver not in chains:
                    chains[giver] = [(label, giver, taker), *chains[taker]]
                    if spare[giver] > 0:
                        return chains[giver]
                    waiting.append(giver)
    return None


def _balanced(alpha: float, clients: int, counts: Integers, rng: np.random.Generator) -> Shares:
    """NIID-Bench (Li et al., ICDE 2022): a client with its average share is dealt no more."""
    shares = np.zeros((len(counts), clients))
    for share in shares:
        held = counts @ shares
        wanting = (held < counts.sum() / clients) | (held == held.min())
        share[wanting] = dirichlet(alpha, int(wanting.sum()), rng)
    return shares


def _few_labels(each: int, clients: int, counts: Integers, rng: np.random.Generator) -> Shares:
    present = np.flatnonzero(counts)
    if not each <= len(present) <= each * clients:
        raise InputError(
            f"{clients} clients with {each} labels each cannot share out {len(present)} classes. "
            f"Set labels from {-(-len(present) // clients)} to {len(present)}."
        )
    holds = np.zeros((len(counts), clients))
    for client in range(clients):
        least_held = np.lexsort((rng.random(len(present)), holds[present].sum(axis=1)))
        holds[present[least_held[:each]], client] = 1
    holds[counts == 0] = 1  # A class that only the test part has still needs holders.
    holds /= holds.sum(axis=1, keepdims=True)
    return holds
