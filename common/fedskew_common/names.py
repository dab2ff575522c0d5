"""Client names: any printable text that fits a certificate."""

from typing import Annotated
from urllib.parse import quote

from pydantic import AfterValidator

from fedskew_common.errors import InputError

MAX_NAME_BYTES = 64


def check_name(name: str) -> str:
    if not (
        name.isprintable() and name == name.strip() and 0 < len(name.encode()) <= MAX_NAME_BYTES
    ):
        raise InputError(
            f"{name[:80]!r} cannot name a client. Use 1 to {MAX_NAME_BYTES} bytes of printable"
            " text, with no space at either end."
        )
    return name


def file_stem(name: str) -> str:
    """A name as a file stem that is safe on every system, and differs for different names."""
    return quote(name, safe=" ").replace(".", "%2E")


Name = Annotated[str, AfterValidator(check_name)]
