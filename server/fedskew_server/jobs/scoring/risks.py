"""The scores and curves of predicted risks, on the pooled rows of sites that counted theirs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from fedskew_common.models.weights import Weights
from fedskew_common.stats import risks
from fedskew_common.stats.arrays import Floats
from fedskew_common.stats.risk_bins import CENTRES, EDGES, rows_below
from fedskew_common.task.assessment import Assessment
from fedskew_common.task.scores import Score
from fedskew_common.task.targets.class_details import (
    BRIER,
    EXPECTED,
    INTERCEPT,
    OBSERVED,
    POOLED_AUROC,
    SENSITIVITY,
    SLOPE,
    SPECIFICITY,
)
from fedskew_server.jobs.scoring.result import Curves, Interval, Intervals, RiskGroup

_RISK_GROUPS = 10
_LEAST_IN_GROUP = 20
_ROC_POINTS = 100
_EVENT = np.repeat([False, True], len(CENTRES))
_LOGIT = np.tile(CENTRES, 2)
_RATES = {SPECIFICITY: 0, SENSITIVITY: 1}


def interval_of(score: Score, value: float, error: float, units: float) -> Interval:
    low, high = score.interval(value, error, units)
    return Interval(estimate=value, low=low, high=high)


def own_intervals(site: Assessment) -> Intervals:
    """Of one site's scores of risks, which it computed exactly."""
    found = {}
    for score in (BRIER, *_RATES, OBSERVED, EXPECTED, INTERCEPT, SLOPE):
        if (value := score.of(site)) is not None and score.name in site.errors:
            rows = _rows(site, _RATES[score]) if score in _RATES else site.rows
            units = rows * (site.units or site.rows) / site.rows
            found[score.name] = interval_of(score, value, site.errors[score.name], max(units, 1))
    return found


@dataclass(frozen=True)
class PooledRisks:
    sites: Mapping[str, Assessment]
    """Each has counted its rows."""
    counts: Weights
    """Their sum, by bin."""
    threshold: float

    def intervals(self) -> Intervals:
        found = {POOLED_AUROC: self._from_bins(POOLED_AUROC, "auroc")}
        found |= {score: self._mean(score) for score in (BRIER, OBSERVED, EXPECTED)}
        found |= {score: self._rate(score) for score in _RATES}
        found |= {score: self._from_bins(score, score.name) for score in (INTERCEPT, SLOPE)}
        return {score.name: interval for score, interval in found.items() if interval}

    def curves(self) -> Curves:
        lacking = [
            name
            for name, site in self.sites.items()
            if any(score.of(site) is None and _rows(site, side) for score, side in _RATES.items())
        ]
        return Curves(
            rows=self._total,
            clients=list(self.sites),
            roc=self._roc(),
            calibration=self._calibration(),
            estimated=lacking,
        )

    @cached_property
    def _total(self) -> int:
        return sum(site.rows for site in self.sites.values())

    @cached_property
    def _units(self) -> float:
        return sum(site.units or site.rows for site in self.sites.values())

    def _design_effect(self, name: str) -> float:
        """The sites' mean. Where one gave none, it is taken to be like those that did."""
        grouped = [site for site in self.sites.values() if site.design_effects]
        given = [site for site in grouped if name in site.design_effects]
        if not given:
            return self._total / self._units
        effect = np.average(
            [s.design_effects[name] for s in given], weights=[s.rows for s in given]
        )
        return float(1 + (effect - 1) * sum(site.rows for site in grouped) / self._total)

    def _mean(self, score: Score) -> Interval | None:
        value, variance = score.pooled(self.sites.values()), score.variance(self.sites.values())
        if value is None or variance == math.inf:
            return None
        return interval_of(score, value, math.sqrt(variance), self._units)

    def _from_bins(self, score: Score, at_a_site: str) -> Interval | None:
        if not self.counts:
            return None
        compute = {
            POOLED_AUROC: risks.auroc,
            INTERCEPT: risks.calibration_intercept,
            SLOPE: risks.calibration_slope,
        }[score]
        weight = np.concatenate([self.counts["negative"], self.counts["positive"]])
        held = weight > 1e-9
        if not (found := compute(_EVENT[held], _LOGIT[held], weight[held])):
            return None
        error = math.sqrt(weight[held] @ found.influence**2 * self._design_effect(at_a_site))
        rarer = min(self.counts["negative"].sum(), self.counts["positive"].sum())
        units = self._units * (rarer / self._total if score is POOLED_AUROC else 1)
        return interval_of(score, found.value, error, units)

    def _rate(self, score: Score) -> Interval | None:
        side, rows, right = _RATES[score], 0, 0.0
        for site in self.sites.values():
            rows += (own := _rows(site, side))
            if (exact := score.of(site)) is not None:
                right += exact * own
            elif site.cells:
                below = rows_below(site.cells[side], np.array([logit(self.threshold)]))[0]
                right += own - below if side else below
            elif own:
                return self._rate_from_bins(score)
        if not rows:
            return None
        return self._share(score, right, rows, self._design_effect(score.name))

    def _rate_from_bins(self, score: Score) -> Interval | None:
        """Where a site withheld its rate, and its cells are masked."""
        if not self.counts:
            return None
        bins = self.counts["positive" if _RATES[score] else "negative"]
        below = float(np.interp(logit(self.threshold), EDGES[1:-1], bins.cumsum()[:-1]))
        right = bins.sum() - below if _RATES[score] else below
        return self._share(score, right, round(bins.sum()), self._design_effect(score.name))

    def _share(self, score: Score, some: float, rows: float, effect: float) -> Interval:
        share, trials = min(max(some / rows, 0), 1), rows / max(effect, 1e-9)
        return interval_of(score, share, math.sqrt(share * (1 - share) / trials), trials)

    def _roc(self) -> list[tuple[float, float]]:
        sides = [self.counts[side][::-1] for side in ("negative", "positive")]
        if not all(side.sum() for side in sides):
            return []
        false, true = (np.append(0, side.cumsum() / side.sum()) for side in sides)
        along = np.linspace(0, 2, _ROC_POINTS + 1)
        x, y = (np.interp(along, false + true, rate).round(4) for rate in (false, true))
        return list(zip(x.tolist(), y.tolist(), strict=True))

    def _calibration(self) -> list[RiskGroup]:
        both: Floats = self.counts["negative"] + self.counts["positive"]
        count = max(min(_RISK_GROUPS, self._total // _LEAST_IN_GROUP), 1)
        group = np.minimum((both.cumsum() - both / 2) * count // self._total, count - 1).astype(int)
        rows, events, expected = (
            np.bincount(group, of) for of in (both, self.counts["positive"], both * expit(CENTRES))
        )
        effect = self._design_effect(INTERCEPT.name)
        return [
            RiskGroup(
                rows=round(rows[at]),
                expected=expected[at] / rows[at],
                observed=self._share(OBSERVED, events[at], rows[at], effect),
            )
            for at in np.flatnonzero(rows >= 1)
        ]


def _rows(site: Assessment, side: int) -> int:
    return site.sides[side] if site.sides else 0
