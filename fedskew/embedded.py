"""A whole server, run in a thread of this process."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from fedskew_server.service import Running, Settings, serving


@contextmanager
def embedded_server(settings: Settings) -> Iterator[Running]:
    started: Future[Running] = Future()
    stop: Future[None] = Future()

    async def serve() -> None:
        try:
            async with serving(settings) as running:
                started.set_result(running)
                await asyncio.wrap_future(stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), name="server", daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        stop.set_result(None)
        thread.join(30)
