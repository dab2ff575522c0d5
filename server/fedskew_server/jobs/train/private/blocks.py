"""What a private training cost, as blocks."""

import math
from collections.abc import Mapping

from fedskew_common.models.privacy import Spent
from fedskew_server.pages.blocks import Block, Section, Table, Text

_HEADER = ["Site", "Epsilon", "Delta", "Protects", "Steps", "Sampling rate", "Noise"]


def privacy_sections(spent: Mapping[str, Spent] | None) -> list[Section]:
    if not spent:
        return []
    epsilon = _rounded_up(max(site.epsilon for site in spent.values()))
    delta = max(site.delta for site in spent.values())
    rows = [
        [
            name,
            _rounded_up(site.epsilon) if site.unit else f"at most {site.epsilon:g}",
            f"{site.delta:g}",
            site.unit and f"each {site.unit}",
            site.steps,
            site.rate,
            site.noise,
        ]
        for name, site in spent.items()
    ]
    blocks: list[Block] = [
        Text(
            f"The training rows have differential privacy at epsilon {epsilon} or less, and delta"
            f" {delta:g}, for the model and all else that this job told the server of them."
        ),
        Table("What each site spent on this job", _HEADER, rows, whole=True),
        Text(
            "That does not cover the test rows, the numbers of rows, or what other jobs have told."
            " It holds for a person whose rows are at one site.",
            "note",
        ),
    ]
    return [Section("Privacy", blocks)]


def _rounded_up(epsilon: float) -> str:
    return f"{math.ceil(round(epsilon * 100, 6)) / 100:.2f}"
