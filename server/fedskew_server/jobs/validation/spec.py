"""The settings of a job that can validate its model."""

import warnings
from typing import Literal

from fedskew_common.base.errors import InputError
from fedskew_common.base.schema import added
from fedskew_server.jobs.spec import JobSpec

FOLDS = 10

with warnings.catch_warnings():
    # The name is also that of a method which pydantic has retired.
    warnings.filterwarnings("ignore", 'Field name "validate"')

    class ValidatingSpec(JobSpec):
        validate: Literal["none", "sites"] = added("none")  # type: ignore[assignment]
        """`sites` also makes the model without each site in turn, and scores it on all of that
        site's rows."""
        folds: int = added(FOLDS, ge=2, le=1000)
        """With more sites than this, validation leaves them out in this many groups."""


def check_validation(spec: ValidatingSpec) -> None:
    if spec.validate == "none" and spec.folds != FOLDS:
        raise InputError("--folds does nothing without --validate sites. Give both.")
