"""A researcher's own strategy, as one of ours."""

import inspect
from typing import Any

from flwr.serverapp import strategy as flower
from pydantic import create_model

from fedskew_common.base.plugins import PluginError
from fedskew_server.strategies.base import Strategy, StrategyParams
from fedskew_server.strategies.flower import FlowerStrategy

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

    class Adapted(FlowerStrategy):
        averages = False

        def build(self) -> Any:
            return found(**self.params.model_dump(include=set(fields)))

    Adapted.name = name
    Adapted.parameters = create_model(f"{found.__name__}Params", __base__=StrategyParams, **fields)
    return Adapted


def _field(parameter: inspect.Parameter) -> tuple[Any, Any] | None:
    """A constructor's argument as a parameter, if a job can give it."""
    if parameter.default is parameter.empty:
        return int | float, ...
    if isinstance(parameter.default, bool | str):
        return type(parameter.default), parameter.default
    return (int | float, parameter.default) if isinstance(parameter.default, int | float) else None
