"""A model's scores at one site, with all that intervals, curves and breakdowns need."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from fedskew_common.base.schema import Word, added
from fedskew_common.stats.risk_bins import MOST_CELLS, Cells
from fedskew_common.task.scores import Scores


@dataclass(frozen=True)
class Focus:
    """What a site's detailed scores speak of, and how small a count may be."""

    positive: str | None = None
    threshold: float = 0.5
    min_cell: int = 1
    most_cells: int = MOST_CELLS


class Assessment(Scores):
    """Every score that is given has its standard error in `errors`, unless the site withholds it.

    With two classes and details, these are further keys: `observed`, `expected`, `brier`,
    `calibration_intercept`, `calibration_slope`, `sensitivity` and `specificity`. One that is
    withheld or undefined is absent, so read them with `Score.of` or `getattr(scores, NAME, None)`.
    """

    units: float | None = added(None, ge=1, le=10**9)
    """How many independent rows these are worth, if a patient's rows all say the same."""
    design_effects: dict[Word, Annotated[float, Field(ge=0, le=1e9)]] = added({})
    """Where rows are grouped: a score's variance by patient, over its variance by row."""
    cells: tuple[Cells, Cells] | None = added(None)
    """The other class's rows by predicted risk, and the positive class's."""
    subgroups: dict[Annotated[str, Field(max_length=200)], "Assessment"] = added({})
    """By category, where a breakdown was asked for. Small ones are left out."""

    def without(self, scores: Collection[str]) -> "Assessment":
        """Nor with what else it says of those scores."""
        left_out: dict[str, Any] = {"errors": set(scores), "design_effects": set(scores)}
        return Assessment(**self.model_dump(exclude=dict.fromkeys(scores, True) | left_out))

    def plain(self) -> Scores:
        """Only the scores and their errors, as a result shows them."""
        own = Assessment.model_fields.keys() - Scores.model_fields.keys()
        return Scores(**self.model_dump(exclude=own))
