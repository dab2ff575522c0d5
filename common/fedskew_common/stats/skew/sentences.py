"""A diagnosis in plain words."""

from fedskew_common.base.text import in_words
from fedskew_common.stats.skew.comparison import FEW_UNITS, Cause, Comparison
from fedskew_common.stats.skew.structure import sizes_differ

NOTABLE_NIRO = 0.1


def verdict(skewed: bool, value: float, floor: float, scores: str) -> str:
    figures = f"Dataskew is {value:.2f}, and chance alone gives up to {floor:.2f}"
    if skewed and value <= floor:
        return (
            f"The clients' data differ, though the range of {scores} does not show it: {figures}."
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
    return [f"{in_words(names)} {stands} apart. Without {them} {rest}{figure}."]


def groups(found: list[list[str]]) -> list[str]:
    if len(found) < 2:
        return []
    return [f"Models transfer within {len(found)} groups: {'; '.join(map(in_words, found))}."]


def sizes(matrix: Comparison) -> list[str]:
    if not sizes_differ(matrix):
        return []
    least, most = matrix.rows.min(), matrix.rows.max()
    return [f"Sizes run from {least:,.0f} to {most:,.0f} rows (quantity skew)."]


def shared_imbalance(skewed: bool, niro_label: float | None) -> list[str]:
    if skewed or niro_label is None or niro_label < NOTABLE_NIRO:
        return []
    return ["The labels are imbalanced alike at every client, which raises NIRo but is not skew."]


def next_step(matrix: Comparison, found: Cause, has_outliers: bool, group_count: int) -> str:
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
    if matrix.learned_nothing().all():
        return "No model learned anything, so skew may have gone unseen. Next, measure again."
    return "Next, train with FedAvg: nothing here calls for more."


def too_small_to_judge(names: list[str]) -> str:
    return (
        f"Too small to judge, with fewer than {FEW_UNITS} independent test rows: "
        f"{in_words(names)}. Such clients inflate Dataskew and the noise floor, but not the "
        "verdict."
    )


def single_origin(matrix: Comparison) -> list[str]:
    if len(matrix.origins) > 1:
        return []
    return ["Only one model traveled. Another origin may give a very different Dataskew."]
