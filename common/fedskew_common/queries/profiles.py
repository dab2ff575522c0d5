"""How each of a site's columns is distributed.

The request has no settings. The site alone chooses its cells, so it gives one answer however often
it is asked, and no two answers can be subtracted.
"""

from typing import Annotated

from pydantic import Field

from fedskew_common.base.schema import Fraction, Schema, added
from fedskew_common.queries.base import JobQuery, Reply
from fedskew_common.task.disclosures import PROFILES
from fedskew_common.task.fixes import MAX_FIXES, Fix
from fedskew_common.task.targets.class_labels import MAX_CLASSES

EXPLAIN = "explain"
MAX_VARIABLES = 2_000
MOST_RUNS = 40
MOST_TIMES = 12

CODES = (
    0,
    *(sign * code for sign in (1, -1) for code in (9, 88, 99, 777, 888, 999, 8888, 9999, 99999)),
    *(77, 97, 98, 99.9, 99.99, 997, 998, 999.9, 999999, -1, -2, -3, -7, -8),
)
"""The numbers that people write for "no value"."""

Value = Annotated[float, Field(ge=-1e39, le=1e39)]


class Distribution(Reply):
    values: list[Value] = Field([], max_length=128)
    """Of a number, those that many rows share. A category's values are its task's."""
    counts: list[Annotated[int, Field(ge=0, le=10**9)] | None] = Field(max_length=MAX_CLASSES + 2)
    """The rows with any other value, those with each value, and those with none.

    None stands for a few rows, which are counted in the first cell that is not None or 0.
    """
    runs: list[Value] = Field([], max_length=MOST_RUNS)
    """The other values, sorted and cut into runs of equal length: the mean of each."""
    mean: Value | None = None
    sd: Annotated[Value, Field(ge=0)] | None = None
    """Both are rounded if a count is None, and left out if they would give a count away."""
    quartiles: tuple[Value, Value, Value] | None = None
    inflation: float = added(1, ge=1, le=10**9)
    """By how much a patient's several rows inflate the variance of the mean."""

    def exact_counts(self) -> list[int | None]:
        """Without the cell that holds the withheld ones too."""
        counts = list(self.counts)
        if None in counts:
            counts[next(at for at, count in enumerate(counts) if count)] = None
        return counts


class Curve(Schema):
    """Kaplan and Meier's estimate of the share with no event yet."""

    times: list[Annotated[Value, Field(gt=0)]] = Field(max_length=MOST_TIMES)
    survival: list[Fraction] = Field(max_length=MOST_TIMES)


class Profile(Reply):
    distributions: list[Distribution | None] = Field(max_length=MAX_VARIABLES)
    """One for each of the task's variables, or None where it is withheld."""
    curve: Curve | None = None
    min_cell: int = Field(ge=1, le=10**9)
    fixes: list[Fix] = Field([], max_length=MAX_FIXES)
    unlabelled: Annotated[int, Field(ge=0, le=10**9)] | None = added(None)
    """Rows that the site left out for having no label. None where it withholds that."""


class ProfileColumns(JobQuery):
    message_type = "query.profile"
    reply = Profile
    discloses = (PROFILES,)
    jobs = (EXPLAIN,)
    reply_bytes = 16 * 2**20
    own_sums = True
