"""The settings of a job that ends by scoring a model."""

from typing import Annotated

from pydantic import Field

from fedskew_common.base.schema import added
from fedskew_server.jobs.spec import PositiveSpec, Typed


class ScoringSpec(PositiveSpec):
    threshold: float = added(0.5, gt=0, lt=1)
    """With two classes, the risk from which a row counts as positive, for sensitivity and
    specificity."""
    by: Annotated[
        Annotated[str, Field(min_length=1, max_length=200)] | None, Typed(metavar="COLUMN")
    ] = added(None, title="Break down by")
    """A column of categories, such as sex. Each category is also scored by itself."""
