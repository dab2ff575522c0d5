"""What a measurement gives."""

from typing import Any

from pydantic import ConfigDict, model_validator

from fedskew_common.stats.skew.diagnosis import Diagnosis
from fedskew_server.jobs.measure.spec import MeasureSpec
from fedskew_server.jobs.result import Result


class MeasureResult(Diagnosis, Result):
    model_config = ConfigDict(extra="ignore")

    score: str = "accuracy"
    """The name of the score that traveled."""
    steps: dict[str, int]
    """How many steps each origin trained for."""
    citation: str
    settings: MeasureSpec

    @model_validator(mode="before")
    @classmethod
    def _as_stored_by_the_first_release(cls, values: Any) -> Any:
        if isinstance(values, dict) and "scores" not in values:
            return values | {"scores": values.get("accuracy")}
        return values
