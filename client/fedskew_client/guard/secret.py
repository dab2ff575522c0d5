"""The site's own secret. It makes it itself, keeps it in its state folder, and never sends it."""

import logging
import secrets
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from filelock import FileLock
from pydantic import Field, ValidationError

from fedskew_client.refusal import Refusal
from fedskew_common.base.files import write_text
from fedskew_common.base.schema import Schema

SECRET_FILE = "site-secret.json"
_LOCK_SECONDS = 60

log = logging.getLogger(__name__)


class _Stored(Schema):
    version: Literal[1] = 1
    secret: str = Field(pattern="^[0-9a-f]{64}$", repr=False)


def site_key(state: Path, purpose: str) -> bytes:
    """32 bytes that are the same for one purpose, and tell nothing of those for another."""
    return HKDF(SHA256(), 32, None, f"fedskew {purpose}".encode()).derive(_secret(state))


def _secret(state: Path) -> bytes:
    path = state / SECRET_FILE
    if not path.exists():
        state.mkdir(parents=True, exist_ok=True)
        # Flower's runtime starts a process for each message, and two may come here at once.
        with FileLock(path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
            if not path.exists():
                fresh = _Stored(secret=secrets.token_hex(32))
                write_text(path, fresh.model_dump_json(), private=True)
    try:
        return bytes.fromhex(_Stored.model_validate_json(path.read_bytes()).secret)
    except ValidationError:
        log.error("%s is damaged. Restore it; or delete it, which gives the site new keys.", path)
        raise Refusal("its secret cannot be read; see its log") from None
