"""What the clients reported in a measurement."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedskew_common.stats.arrays import Floats
from fedskew_common.stats.skew.comparison import Comparison, Sample, scored_twice


@dataclass(frozen=True)
class Reported:
    """One client's scores for one origin's model."""

    accuracy: float
    balanced_accuracy: float | None = None
    noise_scale: float = 0.0
    """Of the Laplace noise that the client added to its accuracy."""


@dataclass(frozen=True)
class Evidence:
    sites: list[Sample]
    classes: int
    reports: dict[str, dict[str, Reported]]
    """By origin, then by client. Any may be missing."""


@dataclass(frozen=True)
class Matrix(Comparison):
    """Evidence as arrays. Its `scores` are accuracies."""

    classes: int
    balanced: Floats
    noise_scale: Floats
    all_units: Floats
    """Independent units in both parts, taking groups to be as large as in the test part."""
    concentration: Floats

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        """Keep the origins whose model at least two clients scored, and those clients."""
        known = {site.name: site for site in evidence.sites if site.test_rows > 0}
        origins = scored_twice({o: row.keys() & known for o, row in evidence.reports.items()})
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
            scores=scores("accuracy"),
            sign=1,
            balanced=scores("balanced_accuracy"),
            noise_scale=np.nan_to_num(scores("noise_scale")),
            rows=rows,
            test_units=units,
            all_units=rows * units / [site.test_rows for site in sites],
            concentration=np.array([site.concentration for site in sites], float),
        )
