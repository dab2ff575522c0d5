"""What the clients reported in a measurement."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fedskew_common.stats.arrays import Floats, ratio
from fedskew_common.stats.skew.comparison import Comparison, Sample, scored_twice


@dataclass(frozen=True)
class Reported:
    """One client's scores for one origin's model."""

    accuracy: float
    balanced_accuracy: float | None = None
    noise_scale: float = 0.0
    """Of the Laplace noise that the client added to its accuracy."""
    agreement: float | None = None
    """Between the rows of a patient, on whether the model is right."""


@dataclass(frozen=True)
class Evidence:
    sites: list[Sample]
    classes: int
    reports: dict[str, dict[str, Reported]]
    """By origin, then by client. Any may be missing."""
    on_training_rows: dict[str, dict[str, Reported]] = field(default_factory=dict)
    """Likewise, for the models that a client did not train."""


@dataclass(frozen=True)
class Matrix(Comparison):
    """Evidence as arrays. Its `scores` are accuracies."""

    classes: int
    balanced: Floats
    noise_scale: Floats
    all_units: Floats
    """Independent units in both parts, taking groups to be as large as in the test part."""
    test_patients: Floats
    """Test units if a patient's rows all say the same, as their labels may."""
    concentration: Floats
    wider: Floats
    """Accuracies over all rows, at the clients that scored them; there NaN for their own model."""
    wider_units: Floats
    wider_balanced: Floats
    """NaN where only the test rows were scored."""
    agreement: float | None
    """Between a patient's rows, where it was measured."""

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        """Keep the origins whose model at least two clients scored, and those clients."""
        known = {site.name: site for site in evidence.sites if site.test_rows > 0}
        origins = scored_twice({o: row.keys() & known for o, row in evidence.reports.items()})
        clients = sorted({c for origin in origins for c in evidence.reports[origin] if c in known})
        sites = [known[client] for client in clients]

        def cells(name: str, reports: dict[str, dict[str, Reported]] = evidence.reports) -> Floats:
            found = [[reports.get(o, {}).get(c) for c in clients] for o in origins]
            return np.array([[c and getattr(c, name) for c in row] for row in found], float)

        train, test, patients = np.array(
            [(site.train_rows, site.test_rows, site.test_groups) for site in sites], float
        ).T
        rows, visits = train + test, test / patients
        agreement = _pooled_agreement(
            np.hstack([cells("agreement"), cells("agreement", evidence.on_training_rows)]),
            np.hstack([patients, train / visits]),
        )
        correlation = 1 if agreement is None else agreement
        units = patients if agreement is None else test / (1 + (visits - 1) * agreement)
        # A few test patients say little about how many rows the others have.
        usual = np.where(visits > 1, np.maximum(visits, np.average(visits, weights=test)), 1)

        scores, trained = cells("accuracy"), cells("accuracy", evidence.on_training_rows)
        away = ~np.equal.outer(np.array(origins), np.array(clients)) & ~np.isnan(scores)
        whole = away.any(axis=0) & ~(away & np.isnan(trained)).any(axis=0)
        balanced = cells("balanced_accuracy")
        trained_balanced = cells("balanced_accuracy", evidence.on_training_rows)
        return cls(
            origins=origins,
            clients=clients,
            classes=max(2, evidence.classes),
            scores=scores,
            sign=1,
            ceiling=1,
            balanced=balanced,
            noise_scale=np.nan_to_num(cells("noise_scale")),
            rows=rows,
            test_units=units,
            all_units=rows * patients / test,
            test_patients=patients,
            concentration=np.array([site.concentration for site in sites], float),
            wider=np.where(whole, (test * scores + train * trained) / rows, scores),
            wider_units=units + whole * train / (1 + (usual - 1) * correlation),
            wider_balanced=(test * balanced + train * trained_balanced) / rows,
            agreement=agreement,
        )


def _pooled_agreement(reported: Floats, patients: Floats) -> float | None:
    """The highest of the models', each over all clients' patients, plus one standard error.

    One client's few patients cannot tell it. If the clients are identical, they share its value.
    """
    weight = ~np.isnan(reported) * (patients - 1).clip(1)
    freedom = weight.sum(axis=1)
    if not freedom.any():
        return None
    mean = ratio((weight * np.nan_to_num(reported)).sum(axis=1), freedom)
    return float((mean * (1 + np.sqrt(ratio(np.full(1, 2.0), freedom)))).max().clip(0, 1))
