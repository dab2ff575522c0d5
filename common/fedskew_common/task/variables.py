"""What can be described about a task's rows: its columns or its images, and then its label."""

from dataclasses import dataclass
from typing import Literal

from fedskew_common.task.schema import Task

IMAGE_TRAITS = {
    "image width": "pixels",
    "image height": "pixels",
    "brightness": "grey levels",
    "contrast": "grey levels",
    "sharpness": "grey levels",
}


@dataclass(frozen=True)
class Variable:
    name: str
    role: Literal["column", "trait", "label", "time"]
    categories: tuple[str, ...] = ()
    """None for a number."""
    unit: str | None = None


def variables_of(task: Task) -> list[Variable]:
    inputs = [Variable(c.name, "column", tuple(c.categories), c.unit) for c in task.columns]
    if task.kind == "image":
        inputs = [Variable(name, "trait", unit=unit) for name, unit in IMAGE_TRAITS.items()]
    target = task.labels
    label = Variable(task.label or "label", "label", tuple(target.categories))
    return [*inputs, label, *[Variable(task.time or "time", "time")] * (target.family == "events")]
