"""What a regression gives."""

from fedskew_server.jobs.fit.spec import FitSpec
from fedskew_server.jobs.result import Report, Result
from fedskew_server.jobs.validation.result import Validation


class Coefficient(Report):
    """In the column's own units, with its 95% interval."""

    estimate: float
    se: float
    low: float
    high: float
    p_value: float
    ratio: float | None = None
    """The odds, rate or hazard ratio. None for an intercept, and in a linear regression."""
    ratio_low: float | None = None
    ratio_high: float | None = None


class RowsUsed(Report):
    """Both are None where the site withheld a small count."""

    rows: int | None
    incomplete: int | None
    """Rows with a blank cell. They are among `rows` only with `keep_incomplete`."""


class FitResult(Result):
    positive: str | None
    """With two classes, the one that the odds are of."""
    classes: list[str]
    """Those that any row has, the reference first."""
    rows: int
    events: int | None
    """The events, the total count, or the rows of the rarest class."""
    by_client: dict[str, RowsUsed]
    """The sites whose sums make up the fit."""
    blank: dict[str, int]
    """Blank cells by column, less any few that a site withheld."""
    coefficients: dict[str, Coefficient]
    """By term. With more than two classes, a key is `CLASS: TERM`."""
    references: dict[str, str]
    """For each column of categories, the one that the others are compared with."""
    site_intercepts: dict[str, Coefficient]
    """With `by_site`. The term `intercept` is then their mean, weighted by rows."""
    not_estimated: dict[str, str]
    """By term, the reason: `empty`, `collinear` or `separation`."""
    standard_errors: str
    ridge: float = 0
    """The one that was given, or that `auto` chose."""
    loss: float
    """Minus the log-likelihood. Linear and Poisson regressions give half their deviance."""
    null_loss: float
    """The same with no column, and one intercept."""
    steps: int
    models: dict[str, list[str]]
    model_sha256: str
    skipped: list[str] = []
    """For survival, the sites that had no part in the saved model's baseline hazard, and why."""
    validation: Validation | None = None
    settings: FitSpec
