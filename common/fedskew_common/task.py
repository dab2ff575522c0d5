"""The task: what every site's rows mean, so that all of them train the same model."""

from typing import Literal

from fedskew_common.schema import Schema

MAX_CLASSES = 10_000


class Column(Schema):
    name: str
    type: Literal["number", "category"] = "number"
    categories: list[str] = []


class Task(Schema):
    version: Literal[1] = 1
    kind: Literal["image", "table"]
    classes: list[str]
    numbered: bool = False
    """The classes are only the numbers up to the highest that a site holds; others may hold more."""
    label: str | None = None
    columns: list[Column] = []
    size: tuple[int, int] | None = None
    """Height and width of images."""
    channels: Literal[1, 3] | None = None

    @property
    def numeric_features(self) -> int:
        """How many leading features of a table are numbers, to be scaled. The rest are one-hot."""
        return sum(column.type == "number" for column in self.columns)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """One row as a model takes it: (channels, height, width) or (features,)."""
        if self.size and self.channels:
            return (self.channels, *self.size)
        return (self.numeric_features + sum(len(column.categories) for column in self.columns),)

    def shared(self) -> "Task":
        """The task without one site's reading settings: what leaves it, and what must agree."""
        return self

    def widened(self, classes: int) -> "Task":
        """A numbered task with the federation's number of classes."""
        return self.model_copy(update={"classes": [str(number) for number in range(classes)]})
