"""Lets a command or a local federation delete its temporary files when it is told to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

ENDING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_holders: set[object] = set()


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Turns SIGTERM and SIGHUP into SystemExit, unless the program handles or ignores them."""
    _holders.add(holder := object())
    _replace(signal.SIG_DFL, _exit)
    try:
        yield
    finally:
        _holders.remove(holder)
        if not _holders:
            _replace(_exit, signal.SIG_DFL)
            _replace(_pass, signal.SIG_DFL)


def _exit(number: int, _: object) -> None:
    _replace(_exit, _pass)  # A closing terminal sends two, and the second would cut this short.
    raise SystemExit(128 + number)


def _pass(number: int, _: object) -> None:
    pass


def _replace(old: object, new: "signal._HANDLER") -> None:
    if threading.current_thread() is threading.main_thread():  # No other may.
        for number in ENDING:
            if signal.getsignal(number) == old:
                signal.signal(number, new)
