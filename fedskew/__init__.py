"""Measure how different a federation's data is without seeing it, then train on it.

Only the names in `__all__` are public. Each is imported when first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedskew_common import __version__

if TYPE_CHECKING:
    from fedskew.coordinator import Coordinator
    from fedskew.local import LocalFederation
    from fedskew.prediction import predict
    from fedskew_common.errors import FedskewError, InputError, JobError
    from fedskew_common.results import MeasureResult, TrainResult
    from fedskew_common.skew import dataskew, niro
    from fedskew_common.specs import MeasureSpec, TrainSpec
    from fedskew_common.task import Task

__all__ = [
    "Coordinator",
    "FedskewError",
    "InputError",
    "JobError",
    "LocalFederation",
    "MeasureResult",
    "MeasureSpec",
    "Task",
    "TrainResult",
    "TrainSpec",
    "__version__",
    "dataskew",
    "niro",
    "predict",
]

_HOMES = {
    "fedskew.coordinator": ["Coordinator"],
    "fedskew.local": ["LocalFederation"],
    "fedskew.prediction": ["predict"],
    "fedskew_common.errors": ["FedskewError", "InputError", "JobError"],
    "fedskew_common.results": ["MeasureResult", "TrainResult"],
    "fedskew_common.skew": ["dataskew", "niro"],
    "fedskew_common.specs": ["MeasureSpec", "TrainSpec"],
    "fedskew_common.task": ["Task"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'fedskew' has no attribute {name!r}")
