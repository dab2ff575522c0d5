"""Settings of the scores that only the task can judge."""

from fedskew_common.base.errors import JobError
from fedskew_common.task.scores import Score
from fedskew_common.task.targets.base import Target
from fedskew_common.task.targets.class_details import SENSITIVITY
from fedskew_server.jobs.spec import ScoringSpec


def check_threshold(target: Target, spec: ScoringSpec) -> None:
    given = spec.threshold != ScoringSpec.model_fields["threshold"].default
    if given and SENSITIVITY.name not in target.possible_scores():
        raise JobError("--threshold needs a label with two classes. Leave it out.")


def named_score(scores: dict[str, Score], name: str) -> Score:
    if name not in scores:
        raise JobError(f"This task has no score {name}. Go by one of {', '.join(scores)}.")
    return scores[name]
