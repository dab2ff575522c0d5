"""Running a service until it is told to stop."""

import asyncio
import contextlib
import signal
from collections.abc import Coroutine
from typing import Any


def run_until_stopped(service: Coroutine[Any, Any, None]) -> None:
    """Ctrl-C and SIGTERM cancel the service, which then shuts down in order."""

    async def supervised() -> None:
        task, loop = asyncio.create_task(service), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(supervised())
