"""A column at all the sites."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from fedskew_common.queries.spread import Spread
from fedskew_common.task.variables import Variable

_MOST_LEVELS = 8
_STRAYS = 0.05


@dataclass(frozen=True)
class Column:
    """One variable at all the sites that described it."""

    position: int
    variable: Variable
    at: dict[str, Spread]

    @property
    def name(self) -> str:
        return self.variable.name

    @cached_property
    def held(self) -> dict[str, Spread]:
        """At the sites that have values."""
        return {site: spread for site, spread in self.at.items() if spread.present}

    @cached_property
    def pooled(self) -> Spread:
        return Spread.pooled(list(self.at.values()))

    @cached_property
    def levels(self) -> list[float]:
        """Its categories, or the values of a number that has but a few. The commonest first."""
        named = {value: rows for value, rows in self.pooled.named.items() if rows}
        few = (
            len(named) <= _MOST_LEVELS
            and self.pooled.run_rows.sum() <= _STRAYS * self.pooled.present
        )
        return sorted(named, key=lambda v: -named[v]) if self.variable.categories or few else []

    def written(self, value: float) -> str:
        categories = self.variable.categories
        return categories[int(value)] if categories else f"{value:.7g}"

    def apart_from(self, sites: Iterable[str]) -> "Column":
        gone = set(sites)
        return (
            replace(self, at={s: x for s, x in self.at.items() if s not in gone}) if gone else self
        )
