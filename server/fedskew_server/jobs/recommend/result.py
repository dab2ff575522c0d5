"""What a recommendation gives."""

from typing import Any

from pydantic import model_validator

from fedskew_common.queries.training import Params
from fedskew_server.jobs.measure.result import MeasureResult
from fedskew_server.jobs.recommend.spec import RecommendSpec
from fedskew_server.jobs.result import Report, Result


class Candidate(Report):
    label: str
    strategy: str
    params: Params
    scores: list[float]
    """For each round that it ran, on the validation rows of the sites that scored all in it."""
    lead: float | None
    """Over FedAvg, in the last rounds that it ran. Above 0 is better, for any score."""
    noise: float | None
    """The standard error of the lead. For balanced accuracy it is an upper bound."""
    error: str | None
    """Why it could not go on, if it could not."""


class RecommendResult(Result):
    strategy: str
    params: Params
    score: str
    """What the candidates were compared by."""
    reason: str
    paper_advice: str
    candidates: list[Candidate]
    cost: float
    """Training steps, the measurement's included, in full runs."""
    measurement: MeasureResult
    settings: RecommendSpec

    def settled(self) -> dict[str, Any]:
        """The settings of a training that it chose."""
        return {"strategy": self.strategy, "params": dict(self.params), "lr": self.settings.lr}

    @model_validator(mode="before")
    @classmethod
    def _as_stored_by_the_first_release(cls, values: Any) -> Any:
        if isinstance(values, dict) and "score" not in values:
            return values | {"score": values.get("settings", {}).get("score")}
        return values
