"""Measure how different a federation's data is without seeing it, then train on it.

Only the names in `__all__` are public. Each is imported when first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedskew_common import __version__

if TYPE_CHECKING:
    from fedskew.coordinator import Coordinator
    from fedskew.local.federation import LocalFederation
    from fedskew.prediction import predict
    from fedskew_client.learners.torch.hooks import Hook
    from fedskew_common.base.errors import FedskewError, InputError, JobError
    from fedskew_common.models.state import State
    from fedskew_common.results import MeasureResult, RecommendResult, TrainResult
    from fedskew_common.specs import MeasureSpec, RecommendSpec, TrainSpec
    from fedskew_common.stats.skew import dataskew, niro
    from fedskew_common.task.schema import Task
    from fedskew_server.strategies.base import Strategy, StrategyParams

__all__ = [
    "Coordinator",
    "FedskewError",
    "Hook",
    "InputError",
    "JobError",
    "LocalFederation",
    "MeasureResult",
    "MeasureSpec",
    "RecommendResult",
    "RecommendSpec",
    "State",
    "Strategy",
    "StrategyParams",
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
    "fedskew.local.federation": ["LocalFederation"],
    "fedskew.prediction": ["predict"],
    "fedskew_common.base.errors": ["FedskewError", "InputError", "JobError"],
    "fedskew_common.results": ["MeasureResult", "RecommendResult", "TrainResult"],
    "fedskew_common.stats.skew": ["dataskew", "niro"],
    "fedskew_common.specs": ["MeasureSpec", "RecommendSpec", "TrainSpec"],
    "fedskew_common.task.schema": ["Task"],
    "fedskew_common.models.state": ["State"],
    "fedskew_client.learners.torch.hooks": ["Hook"],
    "fedskew_server.strategies.base": ["Strategy", "StrategyParams"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'fedskew' has no attribute {name!r}")
