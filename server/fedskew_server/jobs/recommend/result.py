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
    lr: float
    scores: list[float]
    """For each round that it ran, on the validation rows of the sites that scored all in it."""
    lead: float | None
    """Over FedAvg, in the last rounds that both ran. Above 0 is better, for any score."""
    noise: float | None
    """The standard error of the lead. For balanced accuracy it is an upper bound."""
    error: str | None
    """Why it could not go on, if it could not."""


class RecommendResult(Result):
    strategy: str
    params: Params
    lr: float
    """The sites' learning rate to train with."""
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
        return {"strategy": self.strategy, "params": dict(self.params), "lr": self.lr}

    @model_validator(mode="before")
    @classmethod
    def _as_stored_by_the_first_release(cls, values: Any) -> Any:
        """It named no score, and raced all candidates at the job's own learning rate."""
        if not isinstance(values, dict) or "lr" in values:
            return values
        settings = values.get("settings", {})
        rate = {"lr": settings.get("lr")}
        candidates = [rate | candidate for candidate in values.get("candidates", [])]
        return {"score": settings.get("score")} | rate | values | {"candidates": candidates}
