"""The kinds of job. Their specs can be listed without loading their protocols."""

from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, cast

from pydantic import BeforeValidator, ConfigDict, SerializeAsAny

from fedskew_common.base.errors import InputError
from fedskew_common.base.plugins import find_plugins, load_plugin
from fedskew_server.jobs.evaluate.spec import EvaluateSpec
from fedskew_server.jobs.explain.spec import ExplainSpec
from fedskew_server.jobs.fit.spec import FitSpec
from fedskew_server.jobs.measure.spec import MeasureSpec
from fedskew_server.jobs.recommend.spec import RecommendSpec
from fedskew_server.jobs.spec import JobSpec
from fedskew_server.jobs.study.spec import StudySpec
from fedskew_server.jobs.train.spec import TrainSpec

if TYPE_CHECKING:
    from fedskew_server.jobs.kind import JobKind

# Each has its KIND in the module `kind` beside its spec.
_BUILT_IN: dict[str, type[JobSpec]] = {
    spec.model_fields["kind"].default: spec
    for spec in (
        StudySpec,
        MeasureSpec,
        ExplainSpec,
        RecommendSpec,
        TrainSpec,
        FitSpec,
        EvaluateSpec,
    )
}


def job_specs() -> dict[str, type[JobSpec]]:
    own = {name: load_plugin(point).spec for name, point in find_plugins("jobs").items()}
    return _BUILT_IN | own | _BUILT_IN


def find_kind(name: str) -> "JobKind":
    if name in _BUILT_IN:
        return cast("JobKind", import_module(f"fedskew_server.jobs.{name}.kind").KIND)
    if point := find_plugins("jobs").get(name):
        return cast("JobKind", load_plugin(point))
    raise InputError(f"The kind of job {name!r} is unknown (valid: {', '.join(job_specs())}).")


def check_spec(spec: JobSpec) -> None:
    """Raise InputError for what a spec's schema cannot see."""
    find_kind(spec.kind).check(spec)


class _UnknownSpec(JobSpec):
    """Of a newer server's job, or of a plug-in that is gone. It can still be listed."""

    model_config = ConfigDict(extra="allow")


def _stored_spec(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    name = str(value.get("kind"))
    return (_BUILT_IN.get(name) or job_specs().get(name, _UnknownSpec)).model_validate(value)


AnySpec = Annotated[SerializeAsAny[JobSpec], BeforeValidator(_stored_spec)]
"""A field that holds a spec of whichever kind."""
