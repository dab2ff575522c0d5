"""The jobs that a federation can run. They know nothing of HTTP, SQLite or Prometheus."""

from fedskew_common.base.errors import InputError
from fedskew_common.specs import MeasureSpec, RoundsSpec, Spec, TrainSpec
from fedskew_server.federation.federation import Federation
from fedskew_server.jobs.measure.protocol import measure
from fedskew_server.jobs.protocol import Assignment, Event, Outcome, Steps, run_to_end
from fedskew_server.jobs.recommend.protocol import recommend
from fedskew_server.jobs.train.protocol import train
from fedskew_server.strategies import find_strategy
from fedskew_server.strategies.hierarchical import WarmupParams

__all__ = ["Assignment", "Event", "Outcome", "check_spec", "run_to_end", "steps_of"]


def check_spec(spec: Spec) -> None:
    """Raise InputError for what a spec's schema cannot see."""
    if isinstance(spec, RoundsSpec) and spec.topk_share and spec.compression != "topk":
        raise InputError("topk_share does nothing without the compression topk. Give both.")
    if not isinstance(spec, TrainSpec):
        return
    if spec.strategy == "auto":
        if spec.params:
            raise InputError("`auto` chooses its own parameters. Name a strategy to give some.")
        return
    params = find_strategy(spec.strategy).parse(spec.params)
    if params.selection != "random" and spec.fraction == 1:
        raise InputError(f"selection={params.selection} needs a fraction below 1 to select from.")
    if isinstance(params, WarmupParams) and params.warmup > spec.rounds:
        raise InputError(
            f"{spec.strategy} groups the clients in round {params.warmup}. Train for at least that"
            " many rounds, or lower its parameter warmup."
        )


def steps_of(federation: Federation, spec: Spec, assignment: Assignment) -> Steps:
    if isinstance(spec, MeasureSpec):
        return measure(federation, spec, assignment)
    if isinstance(spec, TrainSpec):
        return train(federation, spec, assignment)
    return recommend(federation, spec, assignment)
