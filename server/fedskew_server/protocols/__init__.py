"""The jobs that a federation can run. They know nothing of HTTP, SQLite or Prometheus."""

from fedskew_common.specs import MeasureSpec, Spec, TrainSpec
from fedskew_server.federation import Federation
from fedskew_server.protocols.base import Assignment, Event, Outcome, Steps, run_to_end
from fedskew_server.protocols.measure import measure
from fedskew_server.protocols.train import train
from fedskew_server.strategies import find_strategy

__all__ = ["Assignment", "Event", "Outcome", "check_spec", "run_to_end", "steps_of"]


def check_spec(spec: Spec) -> None:
    """Raise InputError for what a spec's schema cannot see."""
    if isinstance(spec, TrainSpec):
        find_strategy(spec.strategy).parse(spec.params)


def steps_of(federation: Federation, spec: Spec, assignment: Assignment) -> Steps:
    if isinstance(spec, MeasureSpec):
        return measure(federation, spec, assignment)
    return train(federation, spec, assignment)
