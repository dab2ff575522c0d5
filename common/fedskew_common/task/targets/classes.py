"""One class a row. The model gives a logit for each class."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import NDArray

from fedskew_common.base.errors import InputError, JobError, ShardError
from fedskew_common.base.text import fold, listed, require_distinct, spellings
from fedskew_common.queries.training import LocalTraining
from fedskew_common.stats.arrays import Floats, Integers, Mask
from fedskew_common.stats.calibration import class_offsets
from fedskew_common.stats.errors import agreement_within, error_of_mean, error_of_sum
from fedskew_common.stats.risk_bins import rows_below
from fedskew_common.stats.scaling import ColumnSums, Scaling
from fedskew_common.stats.skew.accuracies.comparison import Accuracies
from fedskew_common.stats.skew.accuracies.evidence import Evidence, Reported
from fedskew_common.stats.skew.accuracies.signals import commonest_share
from fedskew_common.stats.skew.comparison import Comparison, Sample
from fedskew_common.stats.skew.metrics import concentration
from fedskew_common.stats.small_cells import too_small
from fedskew_common.stats.trees.losses import CrossEntropy, Loss
from fedskew_common.task.assessment import Assessment, Focus
from fedskew_common.task.disclosures import CLASS_COUNTS, SCORE_COUNTS
from fedskew_common.task.own_words import Vocabulary
from fedskew_common.task.scores import Score, Scores
from fedskew_common.task.targets.base import Aliases, Cells, Labels, Target
from fedskew_common.task.targets.class_details import (
    EXPECTED,
    INTERCEPT,
    OBSERVED,
    POOLED_AUROC,
    RISK_SCORES,
    SENSITIVITY,
    SLOPE,
    SPECIFICITY,
    answer_influences,
    approximate_errors,
    risk_bands,
    with_risks,
)
from fedskew_common.task.targets.class_labels import (
    MAX_CLASSES,
    array_numbers,
    class_numbers,
    gathered,
    item_name,
    refuse_combined,
    unknown_class,
)

if TYPE_CHECKING:
    from fedskew_common.models.graph import Graph
    from fedskew_common.task.schema import Task


class _Accuracy(Score):
    def variance_of_total(self, scores: Scores) -> float:
        if self.name in scores.errors:
            return super().variance_of_total(scores)
        level = (scores.rows * (scores.accuracy or 0) + 0.5) / (scores.rows + 1)
        return scores.rows * level * (1 - level)


ACCURACY = _Accuracy("accuracy", "accuracy", high=1, percent=True)
KAPPA = Score("kappa", "kappa", low=-1, high=1, chance=0)


class Classes(Target):
    name = "class"
    since = "0.1.0"
    scores = (
        ACCURACY,
        Score("balanced_accuracy", "balanced accuracy", high=1, percent=True),
        Score("f1", "macro F1", high=1),
        KAPPA,
        Score("auroc", "AUROC", high=1, chance=0.5),
    )
    detail_scores = (POOLED_AUROC, *RISK_SCORES)
    skill = KAPPA
    calibration_scores = (OBSERVED, EXPECTED, INTERCEPT, SLOPE)
    regressions = ("logistic",)
    family = "classes"
    scaled = False
    sums_disclose = CLASS_COUNTS
    scores_show_labels = False
    travels_to_all_rows = False
    details_disclose = SCORE_COUNTS

    def check(self) -> None:
        task = self.task
        if not task.classes:
            raise ValueError(
                'classes: name at least one, or give another target, as in target = "number"'
            )
        if task.time:
            raise ValueError('time goes with target = "survival"')
        if strangers := sorted(task.aliases.keys() - set(task.classes)):
            raise ValueError(f"aliases names {strangers[0]!r}, which is not in classes")
        others = [a for name, of in task.aliases.items() for a in of if fold(a) != fold(name)]
        require_distinct([*task.classes, *others], "classes and aliases")

    def check_training(self, local: LocalTraining) -> None:
        pass

    @property
    def width(self) -> int:
        return len(self.task.classes)

    def boosting(self, scaling: Scaling | None) -> Loss:
        return CrossEntropy(self.width)

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.task.classes, self.task.class_numbers())

    @classmethod
    def draft(cls, counts: Mapping[str, int], aliases: Aliases) -> tuple[dict[str, Any], list[str]]:
        if len(counts) > MAX_CLASSES:
            raise ShardError(
                f"The label has {len(counts):,} values, and the limit is {MAX_CLASSES:,} classes."
                " Name another column, or for a quantity give --target number."
            )
        labels = spellings(counts)
        folded = {fold(name) for name in labels}
        for name in labels:
            refuse_combined(name, folded, "The label")
        classes, warnings = gathered(labels, aliases), []
        known, rows = class_numbers(classes, aliases), Counter[str]()
        for label, count in counts.items():
            rows[classes[known[fold(label)]]] += count
        if lone := [name for name in classes if rows[name] == 1]:
            warnings.append(f"Classes with a single row, perhaps mistyped: {listed(lone)}.")
        if len(classes) == 1:
            warnings.append(f"The samples have only the class {classes[0]!r}. Add the others.")
        return {"classes": classes, "aliases": aliases}, warnings

    @classmethod
    def implied(cls, ys: list[Labels], names: list[str], source: object) -> dict[str, Any]:
        highest = max(int(array_numbers(y, source).max(initial=0)) for y in ys)
        return {"classes": names or list(range(highest + 1)), "numbered": not names}

    def from_cells(self, *columns: Cells) -> Labels:
        (cells,), known = columns, self.task.class_numbers()
        y = cells.looked_up(known)
        if (y < 0).any():
            row = int(y.argmin())
            refuse_combined(cells.text(row), known, cells.where(row))
            raise unknown_class(cells.where(row), cells.text(row)[:60], self.task.classes)
        return y

    def from_arrays(
        self, ys: list[Labels], names: list[str], source: object
    ) -> tuple["Task", list[Labels]]:
        task, ys = self.task, [array_numbers(y, source) for y in ys]
        highest = max(int(y.max(initial=0)) for y in ys)
        if names and highest >= len(names):
            raise ShardError(
                f"{source}: y goes up to {highest}, but classes has {len(names)} names."
            )
        if task.numbered:
            return task.widened(max(highest + 1, len(task.classes))), ys
        if not names:
            # Bare numbers are positions, unless the task's labels are numbers.
            by_name = any(label.isdigit() for label in task.class_numbers())
            names = [] if by_name else list(task.classes)
            names += [str(number) for number in range(len(names), highest + 1)]
        return task, [self._named(y, names, lambda row: f"{source}, y[{row}]") for y in ys]

    def from_items(
        self, labels: list[Any], names: list[str], where: Callable[[int], str]
    ) -> Labels:
        names = names or self.task.classes
        written = [item_name(label, names, where(row)) for row, label in enumerate(labels)]
        distinct, codes = np.unique(written, return_inverse=True)
        return self._named(codes, distinct.tolist(), where)

    def _named(self, codes: Integers, names: list[str], where: Callable[[int], str]) -> Labels:
        return self.from_cells(Cells(codes, names, where, lambda: codes.astype(np.float64)))

    def strata(self, y: Labels) -> tuple[Integers, list[str]]:
        return y, self.task.classes

    def corrupted(self, y: Labels, wrong: Mask, rng: np.random.Generator) -> Labels:
        if self.width < 2:
            raise InputError(
                "Labels cannot be corrupted with only one class. Choose another scheme."
            )
        return np.asarray((y + wrong) % self.width)

    def concentration(self, y: Labels) -> float | None:
        return concentration(np.bincount(y, minlength=self.width))

    @property
    def summed(self) -> int:
        return self.width

    def sums(self, y: Labels) -> ColumnSums:
        rows = np.bincount(y, minlength=self.width).tolist()
        return ColumnSums(count=[len(y)] * self.width, total=rows, squares=rows)

    def without_small(self, sums: ColumnSums, min_cell: int) -> ColumnSums:
        """A withheld class reads as absent, so that it does not stand out as small."""
        kept = sums.without(too_small(np.array(sums.total, np.int64), min_cell))
        return kept.model_copy(update={"count": sums.count})

    def score(
        self, y: Labels, outputs: NDArray[Any], groups: Integers | None, scaling: Scaling | None
    ) -> Scores:
        margins = outputs[:, 1] - outputs[:, 0] if self.width == 2 else None
        return class_scores(y, outputs.argmax(axis=1), margins)

    def agreement(self, y: Labels, outputs: NDArray[Any], groups: Integers) -> float | None:
        return agreement_within((outputs.argmax(axis=1) == y).astype(np.float64), groups)

    def assess(
        self,
        y: Labels,
        outputs: Floats,
        groups: Integers | None,
        scaling: Scaling | None,
        focus: Focus | None,
    ) -> Assessment:
        loss = np.clip(
            -scipy.special.log_softmax(outputs, axis=1)[np.arange(len(y)), y].mean(), 0, 1e39
        )
        scores = Assessment(**self.score(y, outputs, groups, scaling).model_dump() | {"loss": loss})
        if focus is None:
            return scores
        predicted = outputs.argmax(axis=1)
        errors = {"accuracy": error_of_mean((predicted == y).astype(np.float64), groups)}
        if too_small(np.bincount(y), focus.min_cell).any():
            return scores.model_copy(update={"errors": errors})
        for name, influence in answer_influences(y, predicted).items():
            errors[name] = error_of_sum(influence, groups)
        scores = scores.model_copy(update={"errors": errors})
        if self.width != 2:
            return scores
        return with_risks(scores, *self._risks(y, outputs, focus), groups, focus)

    @property
    def details_give(self) -> str:
        of_risks = "the curves, the scores of risks and " if self.width == 2 else ""
        return f"{of_risks}exact standard errors"

    def has_details(self, scores: Assessment) -> bool:
        return len(scores.errors) > 1

    def of_category(self, scores: Assessment, exact: bool) -> Assessment:
        """Balanced accuracy, F1 and kappa never go, as they could be solved for small counts."""
        counting = [] if exact else [ACCURACY.name, SENSITIVITY.name, SPECIFICITY.name]
        return scores.without(["balanced_accuracy", "f1", KAPPA.name, *counting])

    def possible_scores(self) -> dict[str, Score]:
        if self.width == 2:
            return super().possible_scores()
        return {score.name: score for score in self.scores if score.name != "auroc"}

    def completed(self, scores: Assessment) -> Assessment | None:
        if scores.accuracy is not None:
            return scores
        if not scores.cells:
            return None
        cleared, missed = (rows_below(side, np.zeros(1))[0] for side in scores.cells)
        right = cleared + sum(cell[0] for cell in scores.cells[1]) - missed
        return scores.model_copy(update={"accuracy": float(np.clip(right / scores.rows, 0, 1))})

    def units_behind(self, score: Score, scores: Assessment) -> float:
        """All but accuracy are as unsure as the rarest class leaves them."""
        share = 1 / self.width
        if scores.sides:
            share = min(scores.sides) / scores.rows
        return max(super().units_behind(score, scores) * (1 if score is ACCURACY else share), 1)

    def _risks(self, y: Labels, outputs: Floats, focus: Focus) -> tuple[Mask, Floats]:
        """Which rows are of the positive class, and the log odds that the model gives it."""
        positive = self.task.classes.index(self.positive(focus.positive))
        return y == positive, outputs[:, positive] - outputs[:, 1 - positive]

    def positive(self, wish: str | None) -> str:
        classes, known = self.task.classes, self.task.class_numbers()
        if wish is not None and fold(wish) not in known:
            raise JobError(f"--positive {wish!r} is not one of the classes ({listed(classes)}).")
        return classes[-1 if wish is None else known[fold(wish)]]

    def at_new_site(self) -> Sequence[Score]:
        accuracy, *_, auroc = self.scores
        return [auroc, accuracy, *self.calibration_scores] if self.width == 2 else [KAPPA, accuracy]

    def predicts(self, positive: str | None) -> str:
        label = self.task.label or "the class"
        if self.width == 2:
            return f"whether {label} is {self.positive(positive)!r}"
        return f"{label} (one of {self.width:,})"

    def recalibration(self, y: Labels, outputs: Floats, scaling: Scaling | None) -> Floats:
        if not (rows := np.bincount(y, minlength=self.width)).all():
            raise InputError(
                f"No row has the class {self.task.classes[rows.argmin()]!r}, so its share cannot be"
                " set. Give more rows."
            )
        return class_offsets(rows, outputs)

    def renumbered(self, y: Labels, read_as: "Task") -> Labels:
        known = self.task.class_numbers()
        return np.asarray(np.array([known[fold(name)] for name in read_as.classes])[y])

    def counted(
        self, y: Labels, outputs: Floats | None = None, focus: Focus | None = None
    ) -> Integers:
        if outputs is None or focus is None:
            return y if self.width == 2 else super().counted(y)
        right = outputs.argmax(axis=1) == y
        if self.width != 2:
            return np.asarray(right, np.int64)
        return np.asarray(8 * y + 4 * right + risk_bands(self._risks(y, outputs, focus)[1], focus))

    def with_errors(self, scores: Scores, site: Sample) -> Scores:
        """The exact errors of most scores would give the site's class counts away."""
        errors = approximate_errors(scores, self.width, site.concentration)
        return scores.model_copy(update={"errors": errors | scores.errors})

    def check_scores(self, scores: Scores) -> None:
        if scores.accuracy is None:
            raise ValueError("it gives no accuracy")
        for score in self.detail_scores:
            score.check(scores)

    def knows_nothing(self, labels: Scaling) -> tuple[list[float], str]:
        commonest = int(np.argmax(labels.mean))
        outputs = [float(number == commonest) for number in range(self.width)]
        return outputs, f"always answering the commonest class, {self.task.classes[commonest]!r}"

    def estimated_baseline(self, sites: Sequence[Sample]) -> tuple[list[Scores], str] | None:
        """From the label number, which fixes the larger share of two classes."""
        scores = []
        for site in sites:
            if site.concentration is None:
                return None
            if self.width == 2:
                accuracy = float(commonest_share(site.concentration, 2))
            else:  # The sum of the squared shares.
                accuracy = (1 + (self.width - 1) * site.concentration) / self.width
            scores.append(Scores(rows=site.test_rows, accuracy=min(accuracy, 1), kappa=0))
        if self.width == 2:
            return scores, "each site answering its own commoner class"
        return scores, "each site guessing by its own shares of the classes"

    def predictions(self, outputs: Floats, scaling: Scaling | None) -> dict[str, NDArray[Any]]:
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        chances, classes = odds / odds.sum(axis=1, keepdims=True), self.task.classes
        best = {"prediction": np.array(classes)[chances.argmax(axis=1)]}
        return best | {f"p({name})": chances[:, number] for number, name in enumerate(classes)}

    def to_onnx(self, graph: "Graph", outputs: str, scaling: Scaling | None) -> None:
        best = graph.step("ArgMax", outputs, axis=1, keepdims=0)
        names = graph.step("Gather", np.array(self.task.classes, object), best)
        graph.output("prediction", names, str)
        graph.output("probabilities", graph.step("Softmax", outputs), np.float64, self.width)

    def comparison(
        self,
        sites: Sequence[Sample],
        scores: Mapping[str, Mapping[str, Scores]],
        sums: Mapping[str, ColumnSums],
        on_training_rows: Mapping[str, Mapping[str, Scores]] = {},
    ) -> Comparison:
        reports = reports_of(scores), reports_of(on_training_rows)
        return Accuracies.of(Evidence(list(sites), self.width, *reports))


def reports_of(scores: Mapping[str, Mapping[str, Scores]]) -> dict[str, dict[str, Reported]]:
    return {
        origin: {
            client: Reported(
                cell.accuracy or 0, cell.balanced_accuracy, cell.noise_scale, cell.agreement
            )
            for client, cell in row.items()
        }
        for origin, row in scores.items()
    }


def class_scores(
    truth: Integers, predicted: Integers, margins: NDArray[Any] | None = None
) -> Scores:
    """With two classes, `margins` grow with the odds of class 1."""
    classes = int(max(truth.max(), predicted.max())) + 1
    held = np.bincount(truth, minlength=classes)
    answered = np.bincount(predicted, minlength=classes)
    correct = np.bincount(truth[truth == predicted], minlength=classes)
    rows, seen = len(truth), held + answered > 0
    by_chance = int(held @ answered)
    room = rows**2 - by_chance
    return Scores(
        rows=rows,
        accuracy=correct.sum() / rows,
        balanced_accuracy=np.mean(correct[held > 0] / held[held > 0]),
        f1=np.mean(2 * correct[seen] / (held + answered)[seen]),
        kappa=(rows * int(correct.sum()) - by_chance) / room if room else None,
        auroc=None if margins is None else _auroc(margins[truth == 1], margins[truth == 0]),
    )


def _auroc(positives: NDArray[Any], negatives: NDArray[Any]) -> float | None:
    if not len(positives) or not len(negatives):
        return None
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives, "left")
    below_or_tied = np.searchsorted(ordered, positives, "right")
    return float(np.mean(below + below_or_tied) / 2 / len(ordered))
