"""What a site says when a model fails: the cause in its own log, and no data to the server."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from fedskew_client.refusal import Cancelled, Refusal
from fedskew_common.base.errors import ShardError
from fedskew_common.base.logs import printable

SMALLER = "lower the images' size in the task, or choose a smaller model"

# Only CUDA's allocator raises an error of its own kind.
_NO_MEMORY = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")
_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parent)


def out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(words in str(error) for words in _NO_MEMORY)
    )


@contextmanager
def explained(what: str, remedy: str = "", less_memory: str = SMALLER) -> Iterator[None]:
    """The text of a plug-in's error may quote data or paths, so it stays at the site."""
    try:
        yield
    except (Cancelled, Refusal, ShardError):
        raise
    except Exception as error:
        if out_of_memory(error):
            raise Refusal(f"it ran out of memory; {less_memory}") from error
        cause = error.__cause__ or error
        kind, text = type(cause).__name__, printable(" ".join(str(error).split())).rstrip(".")
        raise ShardError(
            f"At this site, {what}: {kind}: {text}{_place(cause)}."
            f" To go on, {remedy or 'mend that code'}.",
            f"{what} ({kind}); {remedy or 'see its log'}",
        ) from error


def _place(error: BaseException) -> str:
    """The last line of the user's own code that ran."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.is_file() and not any(map(path.is_relative_to, _LIBRARIES)):
            return f" ({path}, line {frame.lineno})"
    return ""
