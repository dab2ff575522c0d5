"""What a site changes in its own table as it reads it. The file itself is never touched."""

import logging
from pathlib import Path
from typing import Literal, Self

import tomli_w
from pydantic import Field, model_validator

from fedskew_common.base.errors import InputError
from fedskew_common.base.schema import Schema
from fedskew_common.base.text import fold, in_words
from fedskew_common.task.schema import Name

MAX_FIXES = 1_000

log = logging.getLogger(__name__)


class Fix(Schema):
    """One change to one column: `missing`, or `factor` with `offset`, or `swap`."""

    column: Name
    missing: list[float] = Field([], max_length=100)
    """Numbers that mean "no value"."""
    factor: float = 1
    offset: float = 0
    """A value becomes value * factor + offset."""
    swap: tuple[Name, Name] | None = None
    """Two categories, classes or numbers that trade places."""
    why: str = Field("", max_length=2_000)
    """For the person who reads the file."""

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        rescales = (self.factor, self.offset) != (1, 0)
        if [bool(self.missing), rescales, bool(self.swap)].count(True) != 1:
            raise ValueError("a fix has one of missing, factor with offset, and swap")
        if not self.factor:
            raise ValueError("a factor of 0 would erase the column")
        if self.swap and fold(self.swap[0]) == fold(self.swap[1]):
            raise ValueError("a swap needs two different values")
        return self

    def __str__(self) -> str:
        if self.swap:
            did = f"{self.swap[0]!r} and {self.swap[1]!r} trade places"
        elif self.missing:
            did = f"missing where it is {in_words([f'{code:.12g}' for code in self.missing])}"
        else:
            steps = [f"times {self.factor:.12g}"] * (self.factor != 1)
            if self.offset:
                steps.append(f"{'plus' if self.offset > 0 else 'minus'} {abs(self.offset):.12g}")
            did = ", ".join(steps)
        return f"{self.column}: {did}"


class AppliedFix(Fix):
    changed: int
    """How many cells."""

    def __str__(self) -> str:
        cells = "1 cell" if self.changed == 1 else f"{self.changed:,} cells"
        return f"{super().__str__()}; {cells} changed"


class Fixes(Schema):
    version: Literal[1] = 1
    site: Name | None = None
    """The only site that may apply them."""
    fix: list[Fix] = Field([], max_length=MAX_FIXES)
    """They apply in this order."""


def load_fixes(path: Path, site: str | None = None) -> Fixes:
    """`site` is the one that would apply them, where its name is known."""
    fixes = Fixes.from_toml(path, "`fedskew explain --out DIR` writes such files to DIR/fixes.")
    if site and fixes.site not in (None, site):
        raise InputError(
            f"{path} holds the fixes of the site {fixes.site!r}, and this is {site!r}. Use this"
            " site's own file, or correct `site` in that one."
        )
    if not fixes.fix:
        log.warning("%s holds no fix, so nothing is changed.", path)
    return fixes


def fixes_toml(fixes: Fixes) -> str:
    head = tomli_w.dumps(fixes.model_dump(exclude={"fix"}, exclude_none=True))
    tables = (tomli_w.dumps(fix.model_dump(exclude_defaults=True)) for fix in fixes.fix)
    return "\n[[fix]]\n".join([head, *tables])
