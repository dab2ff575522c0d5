"""What a measurement gives."""

from typing import Any

from pydantic import ConfigDict, model_validator

from fedskew_common.stats.skew.diagnosis import Diagnosis
from fedskew_common.stats.skew.gap import verdict_of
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

    @property
    def kinds_in_words(self) -> list[str]:
        """Conflicting labels stand in for the kind that `kinds` has to file them under."""
        if not self.conflicts:
            return list(self.kinds)
        filed = "outlier" if self.outliers == self.conflicts else "feature"
        return ["conflicting labels", *(kind for kind in self.kinds if kind != filed)]

    @model_validator(mode="before")
    @classmethod
    def _as_stored_by_the_first_release(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {"scores": values.get("accuracy"), "verdict": verdict_of(values)} | values
