"""What the clients reported in a measurement."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedskew_common.base.errors import JobError
from fedskew_common.stats.skew.metrics import Floats

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Site:
    name: str
    train_rows: int
    test_rows: int
    test_groups: float
    """Independent units in the test part: see `effective_groups`. Without groups, its rows."""
    concentration: float | None
    """Over training and test rows together; None if withheld."""


@dataclass(frozen=True)
class Report:
    """One client's scores for one origin's model."""

    accuracy: float
    balanced_accuracy: float | None = None
    noise_scale: float = 0.0
    """Of the Laplace noise that the client added to its accuracy."""


@dataclass(frozen=True)
class Evidence:
    sites: list[Site]
    classes: int
    reports: dict[str, dict[str, Report]]
    """By origin, then by client. Any may be missing."""


def effective_groups(groups: ArrayLike) -> float:
    """How many independent rows these are worth, if the rows of a group all say the same."""
    sizes = np.unique(groups, return_counts=True)[1].astype(np.float64)
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


@dataclass(frozen=True)
class Matrix:
    """Evidence as arrays in name order. Scores are origins x clients; NaN is a missing value."""

    origins: list[str]
    clients: list[str]
    classes: int
    accuracy: Floats
    balanced: Floats
    noise_scale: Floats
    rows: Floats
    test_units: Floats
    all_units: Floats
    """Independent units in both parts, taking groups to be as large as in the test part."""
    concentration: Floats

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        """Keep the origins whose model at least two clients scored, and those clients."""
        known = {site.name: site for site in evidence.sites if site.test_rows > 0}
        origins = sorted(o for o, row in evidence.reports.items() if len(row.keys() & known) > 1)
        if not origins:
            raise JobError(
                "No model was scored by two clients, so there is nothing to compare. "
                "Check that at least two clients are connected and allow measuring."
            )
        clients = sorted({c for origin in origins for c in evidence.reports[origin] if c in known})
        sites = [known[client] for client in clients]

        def scores(field: str) -> Floats:
            cells = [[evidence.reports[o].get(c) for c in clients] for o in origins]
            return np.array(
                [[cell and getattr(cell, field) for cell in row] for row in cells], float
            )

        rows = np.array([site.train_rows + site.test_rows for site in sites], float)
        units = np.array([site.test_groups for site in sites], float)
        return cls(
            origins=origins,
            clients=clients,
            classes=max(2, evidence.classes),
            accuracy=scores("accuracy"),
            balanced=scores("balanced_accuracy"),
            noise_scale=np.nan_to_num(scores("noise_scale")),
            rows=rows,
            test_units=units,
            all_units=rows * units / [site.test_rows for site in sites],
            concentration=np.array([site.concentration for site in sites], float),
        )

    @property
    def everyone(self) -> Mask:
        return np.ones(len(self.clients), bool)

    @property
    def home(self) -> Mask:
        """The cells in which an origin scores its own model."""
        return np.asarray(np.equal.outer(np.array(self.origins), np.array(self.clients)))

    def names(self, chosen: Mask) -> list[str]:
        return [self.clients[position] for position in np.flatnonzero(chosen)]
