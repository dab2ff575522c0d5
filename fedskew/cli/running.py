"""Running a service until it is told to stop."""

import asyncio
import contextlib
import signal
from collections.abc import Coroutine
from typing import Any

from fedskew.local.signals import ENDING


def run_until_stopped(service: Coroutine[Any, Any, None]) -> None:
    """Ctrl-C, SIGTERM and SIGHUP cancel the service, which then shuts down in order."""

    async def supervised() -> None:
        task, loop = asyncio.create_task(service), asyncio.get_running_loop()
        heeded = [n for n in ENDING if signal.getsignal(n) != signal.SIG_IGN]  # nohup ignores one.
        for number in (signal.SIGINT, *heeded):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(supervised())
