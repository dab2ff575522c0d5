"""Which terms a regression has, chosen from the survey's sums."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedskew_common.base.errors import JobError
from fedskew_common.base.text import fold, listed
from fedskew_common.models.regression import Candidate, candidates, feature_spans, narrowed
from fedskew_common.models.weights import Weights
from fedskew_common.queries.regression import MAX_COEFFICIENTS
from fedskew_common.stats.arrays import Floats, Integers
from fedskew_common.stats.regression.families import FAMILIES
from fedskew_common.stats.regression.family import Family
from fedskew_common.stats.scaling import Scaling
from fedskew_common.task.schema import Task
from fedskew_server.jobs.fit.spec import FitSpec
from fedskew_server.jobs.protocol import Unfittable

MAX_PARAMETERS = 2500
"""With every site's intercepts."""


def family_for(task: Task, spec: FitSpec) -> Family:
    valid = task.labels.regressions
    if task.kind != "table" or not valid:
        raise JobError(
            "A regression needs a table whose label is a class, a number or a survival time. For"
            " this task, use `fedskew train`."
        )
    if spec.family not in ("auto", *valid):
        raise JobError(
            f"--family {spec.family} does not suit the target {task.target}, which takes"
            f" {' or '.join(valid)}. Leave --family out, or change the target, as with --target"
            " number for a count."
        )
    family = FAMILIES[valid[0] if spec.family == "auto" else spec.family]
    if spec.by_site and not family.has_intercept:
        raise JobError(
            f"In a {family.title}, each site already has its own baseline. Leave --by-site out."
        )
    return family


def task_for(task: Task, spec: FitSpec) -> Task:
    """With just the columns that were asked for."""
    known = {fold(column.name): column.name for column in task.columns}
    if unknown := [name for name in spec.columns or [] if fold(name) not in known]:
        raise JobError(
            f"--columns names {listed(unknown)}, which the task does not have among its inputs"
            f" ({listed(known.values(), 30)}). Put a name that holds a comma in double quotes."
        )
    task = narrowed(task, [known[key] for key in dict.fromkeys(map(fold, spec.columns or known))])
    _require_at_most(task.input_shape[0], MAX_COEFFICIENTS)
    return task


def _require_at_most(coefficients: int, most: int) -> None:
    if coefficients > most:
        raise JobError(
            f"This regression would have {coefficients:,} coefficients, and the limit is {most:,}."
            " Name fewer --columns, or use `fedskew train`."
        )


@dataclass(frozen=True)
class Design:
    """The parameters are a matrix, equations by (intercepts, then slopes), read row by row."""

    task: Task
    family: Family
    totals: Weights
    """Of the survey."""
    keep_incomplete: bool
    positive: str | None
    own_intercepts: list[str]
    """The sites that have one."""

    def check(self) -> None:
        if not self.rows:
            raise Unfittable(
                "No row has a value in every column. Name fewer --columns, or give"
                " --keep-incomplete."
            )
        if len(self.classes) == 1 or self.family.events(self.label_totals) == 0:
            raise Unfittable(
                f"All {self.rows:,} rows have the same outcome, so there is nothing to fit. Check"
                " the label."
            )
        if not self.slopes:
            raise Unfittable("Every row has the same value in each column. Name other --columns.")
        names = [candidate.name for candidate in self.candidates]
        if len(set(names)) < len(names):
            twice = max(names, key=names.count)
            raise JobError(f"Two terms would be called {twice!r}. Rename that column.")
        _require_at_most(self.equations * len(self.terms), MAX_COEFFICIENTS)
        _require_at_most(self.equations * self.width, MAX_PARAMETERS)

    @property
    def rows(self) -> int:
        return round(float(self.totals["rows"][0]))

    @cached_property
    def classes(self) -> list[int]:
        """Those that any row has, the reference first."""
        names = self.task.classes
        held = [number for number in range(len(names)) if self.totals["labels"][number]]
        return sorted(held, key=lambda number: len(held) == 2 and names[number] == self.positive)

    @property
    def label_totals(self) -> Floats:
        return self.totals["labels"][self.classes or [0]]

    @property
    def equations(self) -> int:
        return max(len(self.classes) - 1, 1)

    @cached_property
    def candidates(self) -> list[Candidate]:
        return candidates(self.task)

    @cached_property
    def scaling(self) -> Scaling:
        numbers = self.task.numeric_features
        return Scaling.of(*(self.totals[key][:numbers] for key in ("count", "total", "squares")))

    @cached_property
    def held(self) -> Floats:
        """For each candidate, the rows that have it."""
        numbers, totals = self.task.numeric_features, self.totals
        blank = totals["blank"] * self.keep_incomplete
        return np.concatenate(
            [totals["rows"], totals["count"][:numbers], totals["total"][numbers:], blank]
        )

    @cached_property
    def references(self) -> dict[str, int]:
        """For each column of categories, the first candidate that any row has."""
        found: dict[str, int] = {}
        for at, candidate in enumerate(self.candidates):
            if candidate.column and candidate.kind == "category" and self.held[at]:
                found.setdefault(candidate.column, at)
        return found

    @cached_property
    def slopes(self) -> list[int]:
        """Positions among the candidates, in the order of the columns."""
        order = {column.name: at for at, column in enumerate(self.task.columns)}
        wanted = set(np.flatnonzero(self.held).tolist()) - {0, *self.references.values()}
        return sorted(wanted, key=lambda at: (order[self.candidates[at].column or ""], at))

    @property
    def empty(self) -> list[Candidate]:
        unheld = (self.candidates[at] for at in np.flatnonzero(self.held == 0))
        return [candidate for candidate in unheld if candidate.kind != "blank"]

    @property
    def terms(self) -> list[int]:
        """What each site has."""
        return [0] * self.family.has_intercept + self.slopes

    @property
    def intercepts(self) -> int:
        return len(self.own_intercepts) or int(self.family.has_intercept)

    @property
    def width(self) -> int:
        return self.intercepts + len(self.slopes)

    def positions(self, site: str) -> Integers:
        """Of a site's coefficients among the parameters, equations by terms."""
        own = self.own_intercepts.index(site) if self.own_intercepts else 0
        within = [own] * self.family.has_intercept + list(range(self.intercepts, self.width))
        return np.asarray(np.arange(self.equations)[:, None] * self.width + np.array(within))

    def start(self) -> Floats:
        theta = np.zeros((self.equations, self.width))
        theta[:, : self.intercepts] = self.family.start(self.label_totals, self.rows)[:, None]
        return theta.ravel()

    def penalty(self, ridge: float) -> Floats:
        return np.tile(ridge * (np.arange(self.width) >= self.intercepts), self.equations)

    def units(self) -> tuple[Floats, Floats]:
        """The mean and the deviation by which each slope's term is scaled."""
        means, deviations = np.zeros(len(self.held)), np.ones(len(self.held))
        numbers = slice(1, 1 + self.task.numeric_features)
        means[numbers], deviations[numbers] = self.scaling.mean, self.scaling.std
        return means[self.slopes], deviations[self.slopes]

    def key(self, equation: int, term: str) -> str:
        """What a result calls a term of an equation."""
        several = self.equations > 1
        return f"{self.task.classes[self.classes[equation + 1]]}: {term}" if several else term

    def blank_cells(self) -> dict[str, int]:
        counts = zip(feature_spans(self.task), self.totals["blank"], strict=True)
        return {name: round(count) for name, count in sorted(counts, key=lambda c: -c[1]) if count}
