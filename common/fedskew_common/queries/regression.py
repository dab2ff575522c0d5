"""The sums that a regression steps on."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from fedskew_common.base.schema import Word, added
from fedskew_common.models.weights import Layout, Tensor
from fedskew_common.queries.base import Done, JobQuery, Reply
from fedskew_common.stats.scaling import Scaling
from fedskew_common.task.disclosures import Disclosure
from fedskew_common.task.schema import Names, Task

MAX_COEFFICIENTS = 1000
"""At one site. Its Hessian then takes 8 MB."""
LARGEST_SUM = 1e100
"""Beyond this, a site says that its sums overflow."""

HESSIANS = Disclosure(
    "hessians",
    "For a regression, over all the rows that it uses: their number, the sums of the columns and"
    " labels, the rows of each class and category, the blank cells of each column, and the loss"
    " with its gradient and Hessian, which hold the sums of products of every two terms",
)
RARE_CATEGORIES = Disclosure(
    "rare_categories",
    "The same, even where a class, a category or the events have fewer rows than `min_cell`. That"
    " can give away those rows' values in every column of the regression",
)

FittedRows = Literal["all", "train"]

_Position = Annotated[int, Field(ge=0, le=10**6)]


def _layout(**shapes: tuple[int, ...]) -> Layout:
    return [Tensor(name=name, shape=shape, dtype="float64") for name, shape in shapes.items()]


class RegressionQuery(JobQuery):
    """Its reply holds the array record "sums", which adds up over sites."""

    jobs = ("fit",)
    discloses: ClassVar[tuple[Disclosure, ...]] = (HESSIANS, RARE_CATEGORIES)
    if_allowed = (RARE_CATEGORIES,)

    family: Word
    columns: Names = Field(min_length=1, max_length=MAX_COEFFICIENTS)
    keep_incomplete: bool = False
    part: FittedRows = added("all")

    def disclosed(self, task: object) -> tuple[Disclosure, ...]:
        """The site looks at the other only where it has a rare category."""
        return (HESSIANS,)


class Surveyed(Reply):
    incomplete: Annotated[int, Field(ge=0, le=10**9)] | None
    """How many rows lack a value in some column. None for a few, which the site withholds."""
    grouped: bool
    """Whether any patient has several rows."""


class Survey(RegressionQuery):
    """What the terms are chosen and scaled by."""

    message_type = "query.survey"
    reply = Surveyed
    told = "how many of its rows have a blank cell, and whether a patient has several rows"
    summed = "the sums and counts of the regression's columns"
    unmasked = Surveyed

    def layout(self, task: Task) -> Layout:
        """`task` has just the regression's columns."""
        features = task.input_shape
        return _layout(
            rows=(1,),
            count=features,
            total=features,
            squares=features,
            blank=(len(task.columns),),
            labels=(task.outputs,),
        )


class Derive(RegressionQuery):
    """The loss and its derivatives at "beta" in the array record "model"."""

    message_type = "query.derivatives"
    reply = Done
    summed = "the loss, gradient and Hessian"

    scaling: Scaling
    """Of the numbers among the columns."""
    chosen: list[_Position] = Field(min_length=1, max_length=MAX_COEFFICIENTS)
    """The terms, as positions in `models.regression.candidates`."""
    classes: list[_Position] = Field([], max_length=MAX_COEFFICIENTS)
    """Those that any site holds, the reference first."""
    spread: Literal["model", "robust", "clustered"] = "model"
    """The others add the sums of products of each row's gradient, or of each patient's."""

    @property
    def equations(self) -> int:
        return max(len(self.classes) - 1, 1)

    def layout(self) -> Layout:
        size = self.equations * len(self.chosen)
        robust = {} if self.spread == "model" else {"units": (1,), "products": (size, size)}
        return _layout(
            overflows=(1,), loss=(1,), excess=(1,), gradient=(size,), hessian=(size, size), **robust
        )
