"""A whole server, run in a thread of this process."""

import asyncio
import functools
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager

from fedskew_server.coordinator.service import Running, Settings, serving


@functools.cache
def background_loop() -> asyncio.AbstractEventLoop:
    """One for the process, as grpc.aio misbehaves with several."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="fedskew", daemon=True).start()
    return loop


@contextmanager
def embedded_server(settings: Settings) -> Iterator[Running]:
    started: Future[Running] = Future()
    stop: Future[None] = Future()

    async def serve() -> None:
        async with serving(settings) as running:
            started.set_result(running)
            await asyncio.wrap_future(stop)

    stopped = asyncio.run_coroutine_threadsafe(serve(), background_loop())
    try:
        wait([started, stopped], return_when="FIRST_COMPLETED")  # type: ignore[arg-type]
        if started.done():
            yield started.result()
    finally:
        stop.set_result(None)
        stopped.result(60)
