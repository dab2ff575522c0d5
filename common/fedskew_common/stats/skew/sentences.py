"""A diagnosis in plain words."""

import numpy as np

from fedskew_common.stats.skew.evidence import Mask, Matrix
from fedskew_common.stats.skew.kinds import Cause, sizes_differ
from fedskew_common.stats.skew.signals import site_concentration
from fedskew_common.stats.skew.structure import FEW_UNITS

MOST_NAMES = 8
NOTABLE_NIRO = 0.1


def verdict(skewed: bool, value: float, floor: float) -> str:
    figures = f"Dataskew is {value:.2f}, and chance alone gives up to {floor:.2f}"
    if skewed and value <= floor:
        return (
            f"The clients' data differ, though the range of accuracies does not show it: {figures}."
        )
    if skewed:
        return f"The clients' data differ: {figures}."
    if value > floor:
        return f"No skew was shown: {figures}, but no client differs by more than its size allows."
    return f"No skew was found: {figures}."


def outliers(names: list[str], without: float | None, rest_differ: bool) -> list[str]:
    if not names:
        return []
    stands, them = ("stands", "it") if len(names) == 1 else ("stand", "them")
    rest = "the rest still differ" if rest_differ else "the rest look alike"
    figure = "" if without is None else f", with Dataskew {without:.2f}"
    return [f"{_listed(names)} {stands} apart. Without {them} {rest}{figure}."]


def cause(found: Cause) -> list[str]:
    label = "The clients hold the classes in different shares (label skew)"
    feature = "The same class looks different, or is labelled differently, between clients"
    text = {
        (True, True): f"{label}. Models also transfer worse than that explains (feature skew).",
        (True, False): f"{label}. Class by class, no difference shows.",
        (True, None): f"{label}. The evidence cannot tell whether their features differ as well.",
        (False, True): f"{feature}: labels are alike, but models do not transfer (feature skew).",
        (None, True): f"{feature} (feature skew). The evidence cannot tell whether their class "
        "shares differ as well.",
        (None, None): "Models do not transfer, but the evidence cannot tell label skew from "
        "feature skew.",
    }.get((found.label, found.feature))
    return [text] if text else []


def groups(found: list[list[str]]) -> list[str]:
    if len(found) < 2:
        return []
    return [f"Models transfer within {len(found)} groups: {'; '.join(map(_listed, found))}."]


def sizes(matrix: Matrix) -> list[str]:
    if not sizes_differ(matrix):
        return []
    least, most = matrix.rows.min(), matrix.rows.max()
    return [f"Sizes run from {least:,.0f} to {most:,.0f} rows (quantity skew)."]


def shared_imbalance(skewed: bool, niro_label: float | None) -> list[str]:
    if skewed or niro_label is None or niro_label < NOTABLE_NIRO:
        return []
    return ["The labels are imbalanced alike at every client, which raises NIRo but is not skew."]


def next_step(matrix: Matrix, found: Cause, has_outliers: bool, group_count: int) -> str:
    if has_outliers:
        return (
            "Next, ask whoever stands apart to check their labels and preprocessing "
            "(`fedskew inspect`), then measure again."
        )
    if group_count > 1:
        return (
            "Next, find out what sets the groups apart. If it cannot be aligned, "
            "consider a model for each."
        )
    if found.feature:
        return (
            "Next, compare units, devices and labelling rules between the sites, "
            "and run `fedskew recommend` to choose a strategy."
        )
    if found.kinds:
        return "Next, run `fedskew recommend` to choose a strategy on this data."
    if _learned_nothing(matrix).all():
        return "No model learned anything, so skew may have gone unseen. Next, measure again."
    return "Next, train with FedAvg: nothing here calls for more."


def warnings(matrix: Matrix) -> list[str]:
    found = []
    if names := [matrix.origins[row] for row in np.flatnonzero(_learned_nothing(matrix))]:
        found.append(
            f"The model from {_listed(names)} learned nothing: it scores no better than guessing, "
            "so its Dataskew says little. Try a higher --min-steps, --class-weighted for rare "
            "classes, or another --model; an origin with a single class can do no better."
        )
    if names := matrix.names(matrix.test_units < FEW_UNITS):
        found.append(
            f"Too small to judge, with fewer than {FEW_UNITS} independent test rows: "
            f"{_listed(names)}. Such clients inflate Dataskew and the noise floor, but not the "
            "verdict."
        )
    if names := matrix.names(np.isnan(matrix.concentration)):
        found.append(
            f"{_listed(names)} withheld the label number, so there is no NIRo, and label skew "
            "is harder to tell from feature skew."
        )
    if names := matrix.names(matrix.noise_scale.max(axis=0) > 0):
        found.append(
            f"{_listed(names)} added privacy noise, which inflates Dataskew. The noise floor and "
            "the verdict allow for it, so small differences may go unseen."
        )
    if len(matrix.origins) == 1:
        found.append("Only one model traveled. Another origin may give a very different Dataskew.")
    return found


def _learned_nothing(matrix: Matrix) -> Mask:
    """Origins whose model beats guessing neither at home nor over all clients."""
    classes = matrix.classes
    # Guessing by a site's own class shares scores the sum of their squares.
    by_shares = (1 + (classes - 1) * np.nan_to_num(site_concentration(matrix))) / classes
    has_balanced = ~np.isnan(matrix.balanced)
    guess = np.where(has_balanced, 1 / classes, by_shares)
    lead = np.where(has_balanced, matrix.balanced, matrix.accuracy) - guess
    weight = ~np.isnan(lead) / (
        (guess * (1 - guess)).clip(0.01) / matrix.test_units + 2 * matrix.noise_scale**2
    )
    learned = np.zeros(len(matrix.origins), bool)
    for cells in (weight, weight * matrix.home):
        learned |= (cells * np.nan_to_num(lead)).sum(axis=1) > 3 * np.sqrt(cells.sum(axis=1))
    return ~learned


def _listed(names: list[str]) -> str:
    if len(names) > MOST_NAMES:
        names = [*names[: MOST_NAMES - 1], f"{len(names) - MOST_NAMES + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
