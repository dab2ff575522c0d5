"""A federation on this machine: the deployed server and client code, over loopback."""

import logging
import shutil
import tempfile
import time
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fedskew.coordinator import Coordinator, OnEvent
from fedskew.local_shards import Shards, shard_paths
from fedskew.workers import Placement, Workers
from fedskew_common.errors import FedskewError, InputError
from fedskew_common.names import file_stem, kept_model
from fedskew_common.results import Job
from fedskew_common.shards import federation_task
from fedskew_common.specs import Spec
from fedskew_common.task import TASK_FILE, Reading, Task, load_task

log = logging.getLogger(__name__)

# Its events reach the caller, so the embedded server's log would only say them twice.
logging.getLogger("fedskew_server").addHandler(logging.NullHandler())

_CONNECT_SECONDS = 120
_DEADLINE_SECONDS = 86_400.0


class LocalFederation(Coordinator):
    """One client for each shard. Use it in a `with` block, or call `close`.

    `shards` is a folder of shards, or the sites' data as a list or a dict by name. A site's data is
    a path, a data frame, `(x, y)`, or `(x_train, y_train, x_test, y_test)`. Tables need `label` or
    `task`. `public` is a shard for the strategy shared-data. Jobs and models are gone once the
    federation is closed.
    """

    def __init__(
        self,
        shards: Shards,
        *,
        label: str | None = None,
        task: str | Path | Task | None = None,
        public: str | Path | None = None,
        device: str = "auto",
        workers: int | None = None,
    ) -> None:
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedskew-")))
            task = _given_task(shards, label, task)
            paths = shard_paths(shards, task.reading if task else Reading(), scratch)
            pool = self._pool = Workers(len(paths), workers)
            stack.callback(pool.stop)
            task = task or _drafted_task(list(paths.values()), label)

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
                    public=public,
                )
                for number, (name, path) in enumerate(paths.items())
            ]
            self._states = {client.kit.name: client.state for client in placements}
            pool.assign(placements, device)
            give_up = time.monotonic() + _CONNECT_SECONDS
            while len(server.core.grid.names()) < len(paths):
                pool.check_alive()
                if time.monotonic() > give_up:
                    raise FedskewError("The local clients cannot connect over 127.0.0.1.")
                time.sleep(0.01)
            self._close = weakref.finalize(self, stack.pop_all().close)

    def submit(self, spec: Spec) -> Job:
        self._pool.check_alive()
        least = max(spec.min_clients or 1, 1 if spec.kind == "train" else 2)
        if len(self._states) < least:
            raise InputError(f"This job needs {least} shards, and there are {len(self._states)}.")
        # Clients here queue for a worker, so a slow one is not a lost one; and none comes back.
        defaults = {"deadline": _DEADLINE_SECONDS, "wait": 0.0}
        unset = {key: value for key, value in defaults.items() if key not in spec.model_fields_set}
        return super().submit(spec.model_copy(update=unset))

    def wait(self, job_id: str, on_event: OnEvent | None = None) -> dict[str, Any]:
        try:
            return super().wait(job_id, on_event)
        except KeyboardInterrupt:
            # A notebook's next job would queue behind this one.
            if not self.job(job_id).ended:
                self.cancel(job_id)
            raise
        finally:
            self._pool.check_alive()  # A result without a worker's clients would mislead.

    def save_site_models(self, job_id: str, folder: str | Path) -> None:
        """Copy out the models that a personalising strategy left with the clients."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, state in self._states.items():
            if (model := kept_model(state, job_id)).exists():
                shutil.copy(model, Path(folder, f"{file_stem(name)}.safetensors"))

    def close(self) -> None:
        self._close()


def _given_task(shards: Shards, label: str | None, task: str | Path | Task | None) -> Task | None:
    if task is not None and label:
        raise InputError("The task names the label. Give a task or a label, not both.")
    if isinstance(shards, str | Path) and task is None and label is None:
        task = next(Path(shards).glob(TASK_FILE), None)
    return load_task(Path(task)) if isinstance(task, str | Path) else task


def _drafted_task(paths: list[Path], label: str | None) -> Task | None:
    drafted, warnings = federation_task(paths, label)
    for warning in warnings:
        log.warning("%s", warning)
    return drafted
