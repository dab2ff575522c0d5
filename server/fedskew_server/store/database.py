"""The server's SQLite database: its tables, and opening it at the current version."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.exc import DatabaseError, OperationalError

from fedskew_common.base.errors import FedskewError, InputError

schema = sql.MetaData()

jobs = sql.Table(
    "jobs",
    schema,
    sql.Column("number", sql.Integer, primary_key=True),
    sql.Column("id", sql.Text, nullable=False, unique=True),
    sql.Column("kind", sql.Text, nullable=False),
    sql.Column("state", sql.Text, nullable=False, index=True),
    sql.Column("spec", sql.JSON, nullable=False),
    sql.Column("error", sql.Text),
    sql.Column("created", sql.Float, nullable=False),
    sql.Column("finished", sql.Float),
    sql.Column("checkpoint", sql.Text),
    sql.Column("result", sql.JSON(none_as_null=True)),
)
events = sql.Table(
    "events",
    schema,
    sql.Column("number", sql.Integer, primary_key=True),
    sql.Column("job", sql.Text, sql.ForeignKey("jobs.id"), nullable=False, index=True),
    sql.Column("time", sql.Float, nullable=False),
    sql.Column("kind", sql.Text, nullable=False, index=True),
    sql.Column("data", sql.JSON, nullable=False),
)
clients = sql.Table(
    "clients",
    schema,
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("expected", sql.Boolean, nullable=False),
    sql.Column("last_contact", sql.Float),
)
certificates = sql.Table(
    "certificates",
    schema,
    sql.Column("serial", sql.Text, primary_key=True),
    sql.Column("client", sql.Text, sql.ForeignKey("clients.name"), nullable=False),
    sql.Column("expires", sql.Float, nullable=False),
)


class NotFound(InputError):
    pass


class Conflict(InputError):
    """The request is well formed, but not possible as things stand."""


class StorageError(FedskewError):
    pass


class Database:
    """One connection, used by one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.RLock()
        self._engine = sql.create_engine(
            sql.URL.create("sqlite", database=str(path)),
            poolclass=sql.StaticPool,
            connect_args={"check_same_thread": False, "isolation_level": None},
        )
        sql.event.listen(self._engine, "connect", _configure)
        # sqlite3 would leave schema changes outside the transaction, and a crash half of one.
        sql.event.listen(self._engine, "begin", lambda c: c.exec_driver_sql("BEGIN"))
        config = Config()
        config.set_main_option("script_location", "fedskew_server.store:migrations")
        try:
            with self.transaction() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except CommandError as error:
            raise InputError(f"{path} is from a newer fedskew. Upgrade this one.") from error
        except DatabaseError as error:
            raise InputError(f"{path} is damaged ({error.orig}). Restore a backup.") from error

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
        try:
            with self._lock, self._engine.begin() as connection:
                yield connection
        except OperationalError as error:
            raise StorageError(
                f"The server cannot use its job store ({error.orig}). Free space on its disk."
            ) from error

    def close(self) -> None:
        with self._lock:
            self._engine.dispose()


def _configure(connection: Any, _: Any) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")
