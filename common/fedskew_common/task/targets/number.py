"""A quantity. The model predicts it in standard deviations, and scores are in its own units."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fedskew_common.base.text import significant
from fedskew_common.stats.arrays import Floats, Integers, ratio
from fedskew_common.stats.calibration import of_numbers
from fedskew_common.stats.errors import correlation_of_means, error_of_mean, error_of_sum
from fedskew_common.stats.scaling import Scaling
from fedskew_common.stats.trees.losses import Loss, SquaredError
from fedskew_common.task.scores import Score, Scores
from fedskew_common.task.targets.base import Labels, Target
from fedskew_common.task.targets.class_details import INTERCEPT, SLOPE

if TYPE_CHECKING:
    from fedskew_common.models.graph import Graph

_LABEL_KEYS = ("mean", "sd", "mean_error", "spread_error")


class _RootMeanSquare(Score):
    def pooled(self, sites: Iterable[Scores]) -> float | None:
        given = self.given(sites)
        rows = sum(site.rows for site, _ in given)
        return math.sqrt(sum(site.rows * v**2 for site, v in given) / rows) if rows else None

    def variance(self, sites: Iterable[Scores]) -> float:
        given = self.given(sites)
        if not (pooled := self.pooled(site for site, _ in given)):
            return 0
        totals = sum(self.variance_of_total(site) * value**2 for site, value in given if value)
        return totals / (pooled * sum(site.rows for site, _ in given)) ** 2


class _Explained(Score):
    def pooled(self, sites: Iterable[Scores]) -> float | None:
        """As on the pooled rows, whose spread includes the differences between sites."""
        given = RMSE.given(sites)
        if not given or any({"mean", "sd"} - site.labels.keys() for site, _ in given):
            return None
        rows, means, deviations, errors = np.array(
            [(site.rows, site.labels["mean"], site.labels["sd"], rmse) for site, rmse in given]
        ).T
        if not deviations.any() and not np.ptp(means):
            return None
        spread = rows @ (deviations**2 + (means - np.average(means, weights=rows)) ** 2)
        return float(1 - rows @ errors**2 / spread)

    def variance(self, sites: Iterable[Scores]) -> float:
        """By the delta method. A site's mean label is taken as unrelated to its labels' spread."""
        known = [site for site, _ in RMSE.given(sites)]
        if len(known) == 1:
            return super().variance(known)
        if (value := self.pooled(known)) is None or any(
            {*_LABEL_KEYS} - s.labels.keys() for s in known
        ):
            return math.inf
        rows = np.array([site.rows for site in known])
        mean, sd, mean_error, spread_error = np.array(
            [[site.labels[key] for key in _LABEL_KEYS] for site in known]
        ).T
        rmse, rmse_error, r2_error = np.array(
            [(RMSE.of(s), s.errors.get("rmse", 0), s.errors.get("r2", 0)) for s in known]
        ).T
        # A site's own three errors tell how its squared misses and its spread vary together.
        misses, own = (2 * rmse * rmse_error) ** 2, ratio(rmse**2, sd**2)
        together = ratio(misses + (own * spread_error) ** 2 - (r2_error * sd**2) ** 2, 2 * own)
        left, apart = 1 - value, mean - np.average(mean, weights=rows)
        each = misses - 2 * left * together * (sd > 0) + (left * spread_error) ** 2
        moved = 2 * left * apart * mean_error
        alike = np.array([site.labels.get("mean_with_misses", 0) for site in known])
        each = (each.clip(0) + moved**2 - 2 * moved * alike * np.sqrt(misses)).clip(0)
        return float(rows**2 @ each / (rows @ (sd**2 + apart**2)) ** 2)


MAE = Score("mae", "MAE", sign=-1)
RMSE = _RootMeanSquare("rmse", "RMSE", sign=-1)
R2 = _Explained("r2", "R squared", low=-math.inf, high=1, chance=0)
CORRELATION = Score("correlation", "correlation", low=-1, high=1, chance=0)
_MEANS = (
    Score("observed", "mean label", low=-math.inf),
    Score("expected", "mean prediction", low=-math.inf),
)


class Number(Target):
    name = "number"
    scores = (MAE, RMSE, R2)
    skill = R2
    calibration_scores = (CORRELATION, *_MEANS, INTERCEPT, SLOPE)
    regressions = ("linear", "poisson")

    def score(
        self, y: Labels, outputs: NDArray[Any], groups: Integers | None, scaling: Scaling | None
    ) -> Scores:
        misses = self.predictions(outputs.astype(np.float64), scaling)["prediction"] - y
        if not np.isfinite(misses).all():
            return self.no_scores(len(y))
        squares, spread = misses**2, (y - y.mean()) ** 2 * bool(np.ptp(y))
        rmse, r2 = math.sqrt(squares.mean()), None
        errors = {
            "mae": error_of_mean(np.abs(misses), groups),
            "rmse": error_of_mean(squares, groups) / (2 * rmse) if rmse else 0,
        }
        if spread.any():
            r2 = 1 - squares.sum() / spread.sum()
            errors["r2"] = error_of_sum((squares - (1 - r2) * spread) / spread.sum(), groups)
        return Scores(
            rows=len(y),
            errors=errors,
            labels={
                "mean": y.mean() if spread.any() else y[0],
                "sd": math.sqrt(spread.mean()),
                "mean_error": error_of_mean(y, groups),
                "spread_error": error_of_mean(spread, groups),
                "mean_with_misses": correlation_of_means(y, squares, groups),
            },
            mae=np.abs(misses).mean(),
            rmse=rmse,
            r2=r2,
        )

    def calibration(
        self, y: Labels, outputs: Floats, groups: Integers | None, scaling: Scaling | None
    ) -> dict[str, tuple[float, float]]:
        return of_numbers(y, self.predictions(outputs, scaling)["prediction"], groups)

    def at_new_site(self) -> Sequence[Score]:
        return [RMSE, CORRELATION, R2, *_MEANS, INTERCEPT, SLOPE]

    def blind_at_new_site(
        self, score: Score, site: Scores, others: Sequence[Scores]
    ) -> float | None:
        known = [other for other in others if "mean" in other.labels]
        if score is not RMSE or not known or {"mean", "sd"} - site.labels.keys():
            return score.chance
        mean = np.average([s.labels["mean"] for s in known], weights=[s.rows for s in known])
        return math.hypot(site.labels["sd"], site.labels["mean"] - mean)

    def level_unit(self, sites: Sequence[Scores]) -> float:
        return RMSE.pooled(sites) or 1

    def recalibration(self, y: Labels, outputs: Floats, scaling: Scaling | None) -> Floats:
        misses = y - self.predictions(outputs, scaling)["prediction"]
        return np.array([misses.mean() / (scaling.std[0] if scaling else 1)])

    def boosting(self, scaling: Scaling | None) -> Loss:
        return SquaredError(scaling)

    def knows_nothing(self, labels: Scaling) -> tuple[list[float], str]:
        return [0], f"always answering the mean, {significant(labels.mean[0])}"

    def predictions(self, outputs: Floats, scaling: Scaling | None) -> dict[str, NDArray[Any]]:
        mean, deviation = (scaling.mean[0], scaling.std[0]) if scaling else (0, 1)
        return {"prediction": outputs[:, 0] * deviation + mean}

    def to_onnx(self, graph: "Graph", outputs: str, scaling: Scaling | None) -> None:
        mean, deviation = (scaling.mean[0], scaling.std[0]) if scaling else (0.0, 1.0)
        spread = graph.step("Mul", graph.first_column(outputs), deviation)
        graph.output("prediction", graph.step("Add", spread, mean), np.float64)
