"""The forms that start jobs. Their fields, defaults and explanations are the specs' own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError

from fedskew_common.base.errors import InputError
from fedskew_common.specs import SPECS, Spec, parse_params
from fedskew_server.jobs.registry import check_spec
from fedskew_server.pages.blocks import Table
from fedskew_server.strategies import STRATEGIES, strategy_names
from fedskew_server.strategies.base import StrategyParams

PURPOSES = {
    "measure": "Send models traveling between the sites, to learn how their data differ.",
    "recommend": "Measure, then race the strategies that suit the skew, to learn which to use.",
    "train": "Train a model over the connected sites.",
}
_MAIN = {
    "measure": ["origins", "model", "seed"],
    "recommend": ["rounds", "epochs", "score", "budget", "per_site", "model"],
    "train": ["strategy", "params", "rounds", "epochs", "fraction", "model"],
}
_LABELS = {"lr": "Learning rate", "params": "Parameters", "start": "Starting weights"}


@dataclass(frozen=True)
class FormField:
    name: str
    label: str
    help: str
    value: str
    choices: list[str]
    main: bool
    error: str | None


def form_fields(kind: str, values: Mapping[str, str], errors: Mapping[str, str]) -> list[FormField]:
    declared, main = SPECS[kind].model_fields, _MAIN[kind]
    return [
        FormField(
            name=name,
            label=_LABELS.get(name, name.replace("_", " ").capitalize()),
            help=(declared[name].description or "").replace("`", ""),
            value=values.get(name, as_typed(declared[name].default)),
            choices=_choices(name, declared[name].annotation),
            main=name in main,
            error=errors.get(name),
        )
        for name in dict.fromkeys([*main, *declared])
        if name != "kind"
    ]


def read_form(kind: str, values: Mapping[str, str]) -> Spec | dict[str, str]:
    """The spec, or else what is wrong with each field."""
    given: dict[str, Any] = {name: value.strip() for name, value in values.items() if value.strip()}
    try:
        if "params" in given:
            given["params"] = parse_params(filter(str.strip, given["params"].splitlines()))
        spec = SPECS[kind].model_validate(given)
        check_spec(spec)
    except ValidationError as error:
        return {str(problem["loc"][0]): f"{problem['msg']}." for problem in error.errors()}
    except InputError as error:
        return {"params": str(error)}
    return spec


def as_typed(value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)


def strategy_table() -> Table:
    rows = []
    for name, strategy in STRATEGIES.items():
        own = {
            k: f
            for k, f in strategy.parameters.model_fields.items()
            if k not in StrategyParams.model_fields
        }
        defaults = ", ".join(f"{key}={field.default}" for key, field in own.items())
        rows.append([name, (strategy.__doc__ or "").splitlines()[0], defaults])
    return Table("Strategies", ["Strategy", "What it does", "Parameters"], rows)


def _choices(name: str, annotation: Any) -> list[str]:
    if name == "strategy":
        return ["auto", *strategy_names()]
    if annotation is bool:
        return ["no", "yes"]
    return list(get_args(annotation)) if get_origin(annotation) is Literal else []
