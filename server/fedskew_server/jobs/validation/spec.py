"""The settings of a job that can validate its model."""

from typing import Annotated, Literal

from fedskew_common.base.schema import added
from fedskew_server.jobs.spec import JobSpec, Typed

FOLDS = 10


class ValidatingSpec(JobSpec):
    validation: Annotated[Literal["none", "sites"], Typed(flag="--validate")] = added("none")
    """`sites` also makes the model without each site in turn, and scores it on all of that site's
    rows."""
    folds: int = added(FOLDS, ge=2, le=1000)
    """With more sites than this, validation leaves them out in this many groups."""
