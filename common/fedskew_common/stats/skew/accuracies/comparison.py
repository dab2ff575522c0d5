"""The verdict's questions, answered for accuracies."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fedskew_common.base.text import in_words
from fedskew_common.stats.arrays import Floats, Mask
from fedskew_common.stats.skew.accuracies.evidence import Matrix
from fedskew_common.stats.skew.accuracies.kinds import find_cause
from fedskew_common.stats.skew.accuracies.signals import (
    balanced_units,
    commonest_share,
    label_signal,
    pooled,
    pooled_concentration,
    score_signal,
    site_concentration,
)
from fedskew_common.stats.skew.comparison import FEW_UNITS, MARGIN, Cause, Lead
from fedskew_common.stats.skew.metrics import join_niro, niro_quantity, paper_advice
from fedskew_common.stats.skew.sentences import too_small_to_judge
from fedskew_common.stats.skew.signals import LEVEL, Signals, leads_anywhere
from fedskew_common.task.disclosures import AGREEMENT, line_to_allow

_LABEL = "The clients hold the classes in different shares (label skew)"
_FEATURE = "The same class looks different, or is labelled differently, between clients"
_CAUSES = {
    Cause(True, True): f"{_LABEL}. Models also transfer worse than that explains (feature skew).",
    Cause(True, False): f"{_LABEL}. Class by class, no difference shows.",
    Cause(True, None): f"{_LABEL}. The evidence cannot tell whether their features differ as well.",
    Cause(False, True): f"{_FEATURE}: models do not transfer, and the class shares do not "
    "explain it (feature skew).",
    Cause(None, True): f"{_FEATURE} (feature skew). The evidence cannot tell whether their class "
    "shares differ as well.",
    Cause(None, None): "Models do not transfer, but the evidence cannot tell label skew from "
    "feature skew.",
}


class Accuracies(Matrix):
    def signals(self, pool: Mask) -> Signals:
        scores = [
            score_signal(self.scores, self.test_units, self.noise_scale, pool),
            score_signal(
                self.balanced, balanced_units(self, self.test_patients), self.noise_scale, pool
            ),
        ]
        return Signals(scores, label_signal(self, pool), self.home)

    def closer_look(self, pool: Mask) -> Signals:
        """Where the test rows show no difference, the training rows may."""
        first = self.signals(pool)
        if first.p_value <= LEVEL or not (self.wider_units > self.test_units).any():
            return first
        wider = score_signal(self.wider, self.wider_units, self.noise_scale, pool)
        second = replace(first, scores=[wider, *first.scores[1:]], looks=2)
        return second if second.p_value <= LEVEL else first

    def best_estimates(self) -> tuple[Floats, Floats]:
        narrow = np.isnan(self.wider)
        values = np.where(narrow, self.scores, self.wider)
        units = np.where(narrow, self.test_units, self.wider_units)
        # Two more rows of each kind keep the error true near 0 and 1 (Agresti and Coull, 1998).
        level = (values * units + 2) / (units + 4)
        return values, np.sqrt(level * (1 - level) / units + 2 * self.noise_scale**2)

    def usual_margin(self) -> float:
        """With a rare class, accuracy hardly moves even where half of its rows are missed."""
        common = np.nan_to_num(pooled_concentration(self, self.everyone))
        rare = 1 - float(commonest_share(common, self.classes))
        return min(MARGIN, max(round(rare / 2, 3), 0.001))

    def gap_in_words(self, gap: float) -> str:
        return f"{100 * gap:.1f} points of accuracy"

    def lead(self) -> Lead | None:
        """In balanced accuracy, which class shares leave alone while every class is there."""
        narrow = np.isnan(self.wider_balanced)
        values = np.where(narrow, self.balanced, self.wider_balanced)
        rows = np.where(narrow, self.test_units, self.wider_units)
        chance, units = 1 / self.classes, balanced_units(self, rows)
        if self.classes > 3:
            # The label number cannot show that all of many classes are there, but that most are.
            fairly_even = (self.classes - 1) * site_concentration(self) < 0.5
            units = np.maximum(units, fairly_even * rows / 2)
        errors = np.sqrt(chance * (1 - chance) / units.clip(1))
        mirror = chance / (1 - chance)
        # Turned images of ten classes can score as little as half of what guessing does.
        by_inputs = 0.75 * chance * (1 - mirror)
        return Lead(np.where(units > 0, values - chance, np.nan), errors, mirror, by_inputs)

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
                f"The model from {in_words(names)} may have learned nothing: it does not clearly "
                "beat guessing, so its Dataskew says little. Try a higher --min-steps, "
                "--class-weighted for rare classes, or another --model; an origin with a single "
                "class can do no better."
            )
        if names := self.names(self.test_units < FEW_UNITS):
            found.append(too_small_to_judge(names))
        if names := self.names(np.isnan(self.concentration)):
            found.append(
                f"{in_words(names)} withheld the label number, so there is no NIRo, and label skew "
                "is harder to tell from feature skew."
            )
        grouped = self.all_units < self.rows - 0.5
        if self.agreement is None and (names := self.names(grouped)):
            found.append(
                f"Each patient counts as a single row at {in_words(names)}, as no client said how "
                "much a patient's rows agree. That may hide a difference. A site with enough "
                f"patients says so once its policy has {line_to_allow([AGREEMENT.name])}."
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
