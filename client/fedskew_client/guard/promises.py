"""What a site has said in masked sums, so that it says nothing else later, even after a restart."""

import logging
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedskew_client.refusal import Refusal

PROMISES_FILE = "masked-sums.sqlite"
VERSION = 1
_LOCK_SECONDS = 60

log = logging.getLogger(__name__)


class Promises:
    """Values that never change once they are made. None is deleted, or a server could wait."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, key: bytes) -> bytes | None:
        row = self._database.execute("SELECT value FROM promises WHERE key = ?", [key]).fetchone()
        return bytes(row[0]) if row else None

    def make(self, key: bytes, value: bytes) -> bytes:
        """Returns the value that holds, which is an earlier one if there is any."""
        if (earlier := self.get(key)) is not None:
            return earlier
        self._database.execute("INSERT INTO promises VALUES (?, ?)", [key, value])
        return value

    @property
    def secret(self) -> bytes:
        """Behind every mask and share. A site that loses its promises can then repeat none."""
        return self.make(b"secret", secrets.token_bytes(32))


@contextmanager
def promises_in(state: Path) -> Iterator[Promises]:
    """One transaction. It is on the disk before the block is left, or else nothing may be sent."""
    path = state / PROMISES_FILE
    try:
        if not path.exists():
            state.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
        with closing(sqlite3.connect(path, _LOCK_SECONDS)) as database, database:
            database.execute("PRAGMA journal_mode = TRUNCATE")
            database.execute("BEGIN IMMEDIATE")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise sqlite3.DatabaseError("it is from a newer fedskew")
            if not version:
                database.execute("CREATE TABLE promises (key PRIMARY KEY, value) WITHOUT ROWID")
                database.execute(f"PRAGMA user_version = {VERSION}")
            yield Promises(database)
    except (sqlite3.Error, OSError) as error:
        log.error("Cannot use %s: %s. If it is damaged, delete it. Never restore it.", path, error)
        raise Refusal("it cannot keep its record of masked sums; see its log") from None
