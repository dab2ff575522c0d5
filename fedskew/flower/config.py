"""The run config of `flwr run`, and the node config of a SuperNode."""

import hashlib
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from fedskew_common.base.errors import InputError
from fedskew_common.base.names import Name
from fedskew_common.base.schema import Schema
from fedskew_common.models.weights import model_path, open_model
from fedskew_common.task.fixes import Fix
from fedskew_common.task.roles import Roles
from fedskew_common.task.schema import Task
from fedskew_server.jobs.registry import find_kind
from fedskew_server.jobs.spec import JobSpec, parse_params, takes_pairs

SITES_FILE = "sites.json"


def _absolute(path: Path) -> Path:
    if not path.is_absolute():
        raise ValueError("give an absolute path, as Flower runs the app in another folder")
    return path


Absolute = Annotated[Path, AfterValidator(_absolute)]


class RunConfig(Roles):
    """What a run is given beside its job's settings."""

    job: str = "measure"
    out: Absolute
    """On the SuperLink's machine, like `start`."""
    start: Absolute | None = None
    shards: Absolute | None = None
    """Makes the run a simulation, to which the rest and the roles of columns belong."""
    task: Absolute | None = None
    fixes: Absolute | None = None
    public: Absolute | None = None
    device: str = "auto"

    def roles(self) -> Roles:
        return Roles(**self.model_dump(include=set(Roles.model_fields)))

    def folder(self, run_id: int) -> Path:
        return self.out / str(run_id)


class NodeConfig(Schema):
    """As the flags of `fedskew client`."""

    data: Absolute
    state: Absolute
    name: Name | None = None
    task: Absolute | None = None
    fix: Absolute | None = None
    policy: Absolute | None = None
    allow: str = ""
    """Separated by commas."""
    public: Absolute | None = None
    device: str = "auto"
    threads: int = Field(1, ge=1)


class Simulated(Schema):
    """A simulation's sites. The ServerApp works them out once, for all its actors."""

    paths: dict[str, Path]
    task: Task | None
    fixes: dict[str, list[Fix]] = Field({})


def run_config(values: Mapping[str, Any]) -> RunConfig:
    own = {key: value for key, value in _given(values).items() if key in RunConfig.model_fields}
    if "out" not in own:
        raise InputError("Name a folder for the result, as in --run-config \"out='$PWD/runs'\".")
    config = RunConfig.parse(own, "--run-config")
    local = [
        key for key in (*Roles.model_fields, "task", "fixes", "public", "device") if key in own
    ]
    if local and not config.shards:
        raise InputError(
            f"Keys such as {local[0]} need shards. A SuperNode has its own, in --node-config."
        )
    return config


def weights_path(values: Mapping[str, Any]) -> Path | None:
    """A job's starting weights, or the saved model that it is about."""
    config = run_config(values)
    spec = find_kind(config.job).spec
    if spec.uses_saved_model() and (run := _given(values).get(str(spec.uploads))):
        open_model(path := model_path(str(run)))
        return path
    if config.start and not config.start.is_file():
        raise InputError(
            f"There is no file {config.start}. Starting weights are a safetensors file."
        )
    return config.start


def job_spec(values: Mapping[str, Any]) -> JobSpec:
    settings = {k: value for k, value in _given(values).items() if k not in RunConfig.model_fields}
    job = run_config(values).job
    spec = find_kind(job).spec
    if spec.uploads and (weights := weights_path(values)):
        with weights.open("rb") as file:  # A result names its weights by their hash.
            settings[spec.uploads] = hashlib.file_digest(file, "sha256").hexdigest()
    for name, setting in spec.settings().items():
        if name in settings and takes_pairs(setting):
            try:
                pairs = shlex.split(str(settings[name]))
            except ValueError as error:
                raise InputError(f"{name}: {error}. Quote each KEY=VALUE as for a shell.") from None
            settings[name] = parse_params(pairs)
    return spec.parse(settings, f"--run-config of a {job} job")


def node_config(values: Mapping[str, Any]) -> NodeConfig:
    """Keys have a prefix, since a SuperNode has one config for all the apps that it runs."""
    ours = {k.removeprefix("fedskew-"): v for k, v in values.items() if k.startswith("fedskew-")}
    if not {"data", "state"} <= ours.keys():
        raise InputError(
            "Start the SuperNode with fedskew-data and fedskew-state in --node-config."
        )
    return NodeConfig.parse(ours, "The fedskew- keys of --node-config")


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Flower wants every key declared, so the app declares each as "", which leaves it out."""
    return {key.replace("-", "_"): value for key, value in values.items() if value != ""}
