"""Runs one client, or many, in this process."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from flwr.clientapp import ClientApp

from fedskew_client.learners.torch.devices import describe_device, make_repeatable
from fedskew_client.link.connection import Connection
from fedskew_client.link.route import Route
from fedskew_client.site import Site
from fedskew_common.base.errors import TaskMismatch

log = logging.getLogger(__name__)


class Host:
    """Its clients share one thread and train one at a time, as torch's seed is process-wide."""

    def __init__(self, threads: int = 1) -> None:
        self._worker = ThreadPoolExecutor(1, "training", make_repeatable, (threads,))
        self._connections: list[Connection] = []

    def add(self, site: Site, app: ClientApp, route: Route) -> Connection:
        """Reads the shard. One that only does not fit the task still joins, to say so."""
        device = describe_device(site.device)
        try:
            rows = f"{len(site.shard.train):,} training and {len(site.shard.test):,} test rows"
            log.info("Holding %s, on %s", rows, device, extra={"client": site.name})
        except TaskMismatch as problem:
            log.error("%s", problem, extra={"client": site.name})
        self._connections.append(Connection(route, app, device, self._worker))
        return self._connections[-1]

    async def run(self, patience: float) -> None:
        """Serve until cancelled, or until a client cannot go on."""
        tasks = [asyncio.create_task(connection.run(patience)) for connection in self._connections]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._worker.shutdown(wait=False, cancel_futures=True)
