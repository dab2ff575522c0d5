"""A federation on this machine: the deployed server and client code, over loopback."""

import logging
import tempfile
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.coordinator import Coordinator
from fedskew.workers import Placement, Workers
from fedskew_common.errors import FedskewError, InputError
from fedskew_common.names import check_name
from fedskew_common.results import Job
from fedskew_common.shards import federation_task, find_shards
from fedskew_common.specs import MAX_CLIENTS, Spec
from fedskew_common.task import Task, load_task

log = logging.getLogger(__name__)

# Its events reach the caller, so the embedded server's log would only say them twice.
logging.getLogger("fedskew_server").addHandler(logging.NullHandler())

_CONNECT_SECONDS = 120
_DEADLINE_SECONDS = 86_400.0


class LocalFederation(Coordinator):
    """One client for each shard. Use it in a `with` block, or call `close`.

    `shards` is a folder of shards, or the sites' data as a list or a dict by name. A site's data is
    a path, a data frame, `(x, y)`, or `(x_train, y_train, x_test, y_test)`. Tables need `label` or
    `task`. Jobs and models are gone once it is closed.
    """

    def __init__(
        self,
        shards: str | Path | Sequence[Any] | Mapping[str, Any],
        *,
        label: str | None = None,
        task: str | Path | Task | None = None,
        device: str = "auto",
        workers: int | None = None,
    ) -> None:
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedskew-")))
            paths = _shard_paths(shards, scratch)
            pool = Workers(len(paths), workers)
            stack.callback(pool.stop)
            if isinstance(shards, str | Path) and task is None and label is None:
                task = next(Path(shards).glob("task.toml"), None)
            task = _task(list(paths.values()), label, task)

            from fedskew.embedded import embedded_server
            from fedskew_server.service import Settings

            server = stack.enter_context(embedded_server(Settings(scratch / "server", grace=5)))
            stack.callback(pool.stop)  # Before the server, which they would try to reach again.
            super().__init__(server.url, server.token)
            stack.callback(self._http.close)
            placements = [
                Placement(
                    kit=self.invite(name).model_copy(update={"task": task}),
                    data=path,
                    state=scratch / f"client-{number}",
                )
                for number, (name, path) in enumerate(paths.items())
            ]
            pool.assign(placements, device)
            give_up = time.monotonic() + _CONNECT_SECONDS
            while len(server.core.grid.names()) < len(paths):
                pool.check_alive()
                if time.monotonic() > give_up:
                    raise FedskewError("The local clients cannot connect over 127.0.0.1.")
                time.sleep(0.01)
            self._close = weakref.finalize(self, stack.pop_all().close)

    def submit(self, spec: Spec) -> Job:
        # Clients here queue for a worker, so a slow one is not a lost one; and none comes back.
        defaults = {"deadline": _DEADLINE_SECONDS, "wait": 0.0}
        unset = {key: value for key, value in defaults.items() if key not in spec.model_fields_set}
        return super().submit(spec.model_copy(update=unset))

    def close(self) -> None:
        self._close()


def _task(paths: list[Path], label: str | None, task: str | Path | Task | None) -> Task | None:
    if task is None:
        drafted, warnings = federation_task(paths, label)
        for warning in warnings:
            log.warning("%s", warning)
        return drafted
    if label:
        raise InputError("The task names the label. Give a task or a label, not both.")
    return task if isinstance(task, Task) else load_task(Path(task))


def _shard_paths(
    shards: str | Path | Sequence[Any] | Mapping[str, Any], scratch: Path
) -> dict[str, Path]:
    if isinstance(shards, str | Path):
        shards = find_shards(Path(shards))
    elif not isinstance(shards, Mapping):
        shards = {f"client-{number:02}": data for number, data in enumerate(shards)}
    if not 0 < len(shards) <= MAX_CLIENTS:
        raise InputError(f"A federation has 1 to {MAX_CLIENTS} clients, not {len(shards)}.")
    return {
        check_name(name): _as_file(name, data, scratch / f"shard-{number}")
        for number, (name, data) in enumerate(shards.items())
    }


def _as_file(name: str, data: Any, stem: Path) -> Path:
    if isinstance(data, str | Path):
        if not Path(data).exists():
            raise InputError(f"The shard {data} of {name} does not exist.")
        return Path(data).absolute()
    if hasattr(data, "to_csv"):
        # As text, since Parquet refuses columns that mix numbers with marks such as "?".
        data.to_csv(stem.with_suffix(".csv"), index=False)
        return stem.with_suffix(".csv")
    keys = {2: ("x", "y"), 4: ("x_train", "y_train", "x_test", "y_test")}
    if not isinstance(data, tuple | list) or len(data) not in keys:
        raise InputError(
            f"The data of {name} must be a path, a data frame, (x, y), or"
            " (x_train, y_train, x_test, y_test)."
        )
    np.savez(stem.with_suffix(".npz"), **dict(zip(keys[len(data)], data, strict=True)))
    return stem.with_suffix(".npz")
