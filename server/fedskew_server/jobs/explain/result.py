"""What an explanation gives."""

from typing import Literal

from fedskew_common.queries.profiles import Curve
from fedskew_common.task.fixes import Fix
from fedskew_server.jobs.explain.spec import ExplainSpec
from fedskew_server.jobs.result import Report, Result

FindingKind = Literal[
    "units", "placeholder", "recoded", "missing", "shift", "outcome_rate", "relation"
]


class Figures(Report):
    missing: float | None = None
    """The share of the rows."""
    mean: float | None = None
    sd: float | None = None
    quartiles: tuple[float, float, float] | None = None
    shares: dict[str, float | None] = {}
    """Of each category, or each value of a number that has but a few, among the rows with one."""


class Summary(Figures):
    """A column at one site, or at all. A figure is exact, or else None."""

    rows: int
    counts: dict[str, int | None] = {}
    about: Figures = Figures()
    """Estimates of the figures that are None, where there are any."""
    standardised_difference: float | None = None
    """From the other sites together. Of categories, the largest."""


class Histogram(Report):
    labels: list[str]
    by_client: dict[str, list[float]]
    """The estimated share of the site's values under each label."""


class ColumnReport(Report):
    unit: str | None = None
    categories: list[str] = []
    pooled: Summary
    by_client: dict[str, Summary]
    """Without the sites that withheld the column."""
    histogram: Histogram | None = None
    """For the columns that differ most."""


class Forest(Report):
    title: str
    measure: str
    ratios: bool
    by_client: dict[str, tuple[float, float, float]]
    """An estimate, and its 95% interval."""


class Finding(Report):
    kind: FindingKind
    column: str
    clients: list[str]
    fault: bool
    size: float
    """Of a fault, the share of the site's rows that it touches. Else in standard deviations."""
    p_value: float
    text: str
    fix: Fix | None = None
    forest: Forest | None = None


class Cost(Report):
    """Of a site where the common model does worse than at the others."""

    client: str
    score: str
    here: float
    elsewhere: float
    case_mix: float | None
    relation: float | None
    """The two parts of the gap. None where the patients are too unlike to tell."""
    text: str


class Survival(Report):
    pooled: Curve
    by_client: dict[str, Curve]


class ExplainResult(Result):
    columns: dict[str, ColumnReport]
    findings: list[Finding]
    costs: list[Cost]
    survival: Survival | None
    fixes: dict[str, list[Fix]]
    """By site: those that it applies already, and then those that the findings propose."""
    mended: list[str]
    """The fixes that sites apply already, in words."""
    unlabelled: dict[str, int | None] = {}
    """By site, the rows that it left out for having no label. None stands for a few."""
    notes: list[str]
    """What could not be looked at."""
    settings: ExplainSpec
