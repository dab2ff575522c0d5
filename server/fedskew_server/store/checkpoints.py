"""A checkpoint as it is stored: a file named by its checksum, and its logs as rows.

A file of format 2 only says how long each log is. One of format 1 holds them whole, and has no
checksum.
"""

import json
import secrets
import zlib
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select

from fedskew_common.base.errors import InputError
from fedskew_common.models.state import Log, State
from fedskew_server.store.database import logs

FORMAT = 2
SUFFIX = ".checkpoint"

_LOG = "\0log"  # No name of a client or column can be this.


class Damaged(Exception):
    pass


def write_file(folder: Path, state: State) -> tuple[str, list[Log]]:
    """Returns the file's name, and the logs that it refers to."""
    found: list[Log] = []

    def refer(log: Log) -> dict[str, Any]:
        found.append(log)
        return {_LOG: [log.name, log.length]}

    unnamed = folder / f"{secrets.token_hex(4)}.part"
    data = {"format": FORMAT, "json": json.dumps(state.data, default=refer)}
    State(state.arrays, data).save(unnamed)
    named = unnamed.with_name(f"{unnamed.stem}-{_checksum(unnamed)}{SUFFIX}")
    return unnamed.replace(named).name, found


def extend_logs(connection: Connection, job: str, grown: list[Log]) -> None:
    for log in grown:
        last = select(func.max(logs.c.position)).filter_by(job=job, name=log.name)
        stored = connection.scalar(last) or 0
        rows = [
            {"job": job, "name": log.name, "position": position, "entry": entry}
            for position, entry in enumerate(log.since(stored), stored + 1)
        ]
        if rows:
            connection.execute(insert(logs), rows)


def read_file(path: Path) -> State:
    """Still without its logs. Raises Damaged."""
    checksum = path.stem.partition("-")[2]
    try:
        if checksum and checksum != _checksum(path):
            raise Damaged
        return State.load(path)
    except (FileNotFoundError, InputError, ValueError, LookupError) as error:
        raise Damaged from error


def with_logs(connection: Connection, job: str, stored: State) -> State:
    """Also cuts the job's logs back to what this checkpoint knows. Raises Damaged."""
    if "format" not in stored.data:
        drop_logs(connection, job)
        return stored
    names = []

    def resolve(value: dict[str, Any]) -> Any:
        if _LOG not in value:
            return value
        name, length = value[_LOG]
        names.append(name)
        own = logs.c.job == job, logs.c.name == name
        connection.execute(delete(logs).where(*own, logs.c.position > length))
        query = select(logs.c.entry).where(*own).order_by(logs.c.position)
        if len(entries := list(connection.scalars(query))) != length:
            raise Damaged
        return entries

    data = json.loads(stored.data["json"], object_hook=resolve)
    connection.execute(delete(logs).where(logs.c.job == job, logs.c.name.not_in(names)))
    return State(stored.arrays, data)


def drop_logs(connection: Connection, job: str) -> None:
    connection.execute(delete(logs).where(logs.c.job == job))


def _checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"
