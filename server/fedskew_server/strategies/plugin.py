"""A researcher's own strategy, as one of ours."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp import strategy as flower
from pydantic import create_model

from fedskew_common.base.plugins import PluginError
from fedskew_server.strategies.base import Strategy, StrategyParams
from fedskew_server.strategies.flower import Aggregator, Form

# Sampling and record names are the loop's, so these would do nothing.
_LOOPS_OWN = set(inspect.signature(flower.FedAvg).parameters)


def as_strategy(name: str, found: Any) -> type[Strategy]:
    if inspect.isclass(found) and issubclass(found, Strategy):
        return type(found.__name__, (found,), {"name": name})
    if not (inspect.isclass(found) and issubclass(found, flower.Strategy)):
        raise PluginError(
            f"The plug-in {name!r} must be a subclass of fedskew.Strategy or of"
            " flwr.serverapp.strategy.Strategy."
        )
    fields: dict[str, Any] = {
        key: _field(parameter)
        for key, parameter in inspect.signature(found).parameters.items()
        if key not in _LOOPS_OWN
        and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        and _field(parameter)
    }

    class Adapted(Aggregator):
        def remembered(self, built: Any) -> tuple[Mapping[str, Form], dict[str, float]]:
            """Nothing is known of this class, so its attributes are looked through."""
            own = {key: value for key, value in vars(built).items() if key != "current_arrays"}
            forms = {key: form for key, value in own.items() if (form := _form_of(value))}
            return forms, {key: v for key, v in own.items() if isinstance(v, int | float)}

        def build(self) -> Any:
            return found(**self.params.model_dump(include=set(fields)))

    Adapted.name = name
    Adapted.parameters = create_model(f"{found.__name__}Params", __base__=StrategyParams, **fields)
    return Adapted


def _form_of(value: Any) -> Form | None:
    arrays = np.ndarray | np.generic
    match value:
        case np.ndarray():
            return "array"
        case ArrayRecord():
            return "record"
        case list() if value and all(isinstance(item, arrays) for item in value):
            return "list"
        case dict() if value and all(isinstance(item, arrays) for item in value.values()):
            return "dict"
    return None


def _field(parameter: inspect.Parameter) -> tuple[Any, Any] | None:
    """A constructor's argument as a parameter, if a job can give it."""
    if parameter.default is parameter.empty:
        return int | float, ...
    if isinstance(parameter.default, bool | str):
        return type(parameter.default), parameter.default
    return (int | float, parameter.default) if isinstance(parameter.default, int | float) else None
