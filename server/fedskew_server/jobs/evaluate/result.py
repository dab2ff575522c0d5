"""What an evaluation gives."""

from pydantic import ConfigDict

from fedskew_common.task.scores import Scores
from fedskew_server.jobs.evaluate.spec import EvaluateSpec
from fedskew_server.jobs.result import Result
from fedskew_server.jobs.scoring.result import Scoring
from fedskew_server.jobs.train.result import Baseline, MeanScores


class EvaluateResult(MeanScores, Scoring, Result):
    model_config = ConfigDict(extra="allow")

    rows: int
    by_client: dict[str, Scores]
    unscored: list[str]
    """Clients that are too small to give the main score."""
    baseline: Baseline
    model_sha256: str
    settings: EvaluateSpec
