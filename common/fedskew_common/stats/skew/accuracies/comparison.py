"""The verdict's questions, answered for accuracies."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fedskew_common.base.text import in_words
from fedskew_common.stats.arrays import Floats, Mask
from fedskew_common.stats.skew.accuracies.evidence import Matrix
from fedskew_common.stats.skew.accuracies.kinds import find_cause
from fedskew_common.stats.skew.accuracies.signals import (
    balanced_units,
    label_signal,
    pooled,
    score_signal,
    site_concentration,
)
from fedskew_common.stats.skew.comparison import FEW_UNITS, Cause
from fedskew_common.stats.skew.metrics import join_niro, niro_quantity, paper_advice
from fedskew_common.stats.skew.sentences import too_small_to_judge
from fedskew_common.stats.skew.signals import Signals, leads_anywhere

_LABEL = "The clients hold the classes in different shares (label skew)"
_FEATURE = "The same class looks different, or is labelled differently, between clients"
_CAUSES = {
    Cause(True, True): f"{_LABEL}. Models also transfer worse than that explains (feature skew).",
    Cause(True, False): f"{_LABEL}. Class by class, no difference shows.",
    Cause(True, None): f"{_LABEL}. The evidence cannot tell whether their features differ as well.",
    Cause(False, True): f"{_FEATURE}: labels are alike, but models do not transfer (feature skew).",
    Cause(None, True): f"{_FEATURE} (feature skew). The evidence cannot tell whether their class "
    "shares differ as well.",
    Cause(None, None): "Models do not transfer, but the evidence cannot tell label skew from "
    "feature skew.",
}


class Accuracies(Matrix):
    plural = "accuracies"

    def signals(self, pool: Mask) -> Signals:
        scores = [
            score_signal(self.scores, self.test_units, self.noise_scale, pool),
            score_signal(self.balanced, balanced_units(self), self.noise_scale, pool),
        ]
        return Signals(scores, label_signal(self, pool), self.home)

    def centre(self, pool: Mask) -> Floats:
        return pooled(self.scores, self.test_units, self.noise_scale, pool)

    def simulate(self, truth: Floats, rng: np.random.Generator, draws: int) -> Iterator[Floats]:
        """All models meet the same test rows, so a client that is lucky with one is with all."""
        units = self.test_units.round().clip(1).astype(np.int64)
        shape = (draws, len(units))
        luck = rng.random(shape).argsort(axis=0)
        for accuracy, noise_scale in zip(truth.clip(0, 1), self.noise_scale, strict=True):
            correct = np.sort(rng.binomial(units, np.nan_to_num(accuracy), shape), axis=0)
            scores = np.take_along_axis(correct, luck, axis=0) / units
            if noise_scale.any():
                scores = (scores + rng.laplace(0, noise_scale, shape)).clip(0, 1)
            yield scores

    def variance(self, group: Mask) -> float:
        return float(0.25 / self.test_units[group].sum())

    def cause(self, signals: Signals) -> Cause:
        return find_cause(self, signals)

    def in_words(self, cause: Cause) -> str | None:
        return _CAUSES.get(cause)

    def learned_nothing(self) -> Mask:
        # Guessing by a site's own class shares scores the sum of their squares.
        by_shares = (
            1 + (self.classes - 1) * np.nan_to_num(site_concentration(self))
        ) / self.classes
        has_balanced = ~np.isnan(self.balanced)
        guess = np.where(has_balanced, 1 / self.classes, by_shares)
        lead = np.where(has_balanced, self.balanced, self.scores) - guess
        variance = (guess * (1 - guess)).clip(0.01) / self.test_units + 2 * self.noise_scale**2
        return ~leads_anywhere(lead, variance, self.home)

    def warnings(self) -> list[str]:
        found = []
        if names := [self.origins[row] for row in np.flatnonzero(self.learned_nothing())]:
            found.append(
                f"The model from {in_words(names)} learned nothing: it scores no better than "
                "guessing, so its Dataskew says little. Try a higher --min-steps, --class-weighted "
                "for rare classes, or another --model; an origin with a single class can do no "
                "better."
            )
        if names := self.names(self.test_units < FEW_UNITS):
            found.append(too_small_to_judge(names))
        if names := self.names(np.isnan(self.concentration)):
            found.append(
                f"{in_words(names)} withheld the label number, so there is no NIRo, and label skew "
                "is harder to tell from feature skew."
            )
        if names := self.names(self.noise_scale.max(axis=0) > 0):
            found.append(
                f"{in_words(names)} added privacy noise, which inflates Dataskew. The noise floor "
                "and the verdict allow for it, so small differences may go unseen."
            )
        return found

    def extras(self, dataskew: float) -> dict[str, Any]:
        found: dict[str, Any] = {
            "accuracy": self.by_name(self.scores),
            "balanced_accuracy": self.by_name(self.balanced),
            "paper_advice": paper_advice(dataskew, len(self.clients)),
        }
        if not np.isnan(self.concentration).any():
            label = float(np.average(self.concentration, weights=self.rows))
            found |= {"niro_label": label, "niro": join_niro(label, niro_quantity(self.rows))}
        return found
