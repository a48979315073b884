"""Opens SQLite files in the current format, for writing or read-only."""

import os
import sqlite3
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from autoops.errors import StoreError, format_error
from autoops.store.schema import MIGRATIONS

_BUSY_TIMEOUT_S = 30.0


def connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        # Only for a new file: closing any descriptor of a file releases this process's locks on it.
        os.close(open_private(path, os.O_CREAT | os.O_WRONLY))
        _inherit_group_access(path)
    connection = sqlite3.connect(
        path, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
    )
    try:
        is_outdated = _get_schema_version(connection, path) < len(MIGRATIONS)
        if is_outdated:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        enable_wal(connection)
        for pragma in (
            "cache_size = -256",
            "wal_autocheckpoint = 128",
            "journal_size_limit = 1000000",
        ):
            connection.execute(f"PRAGMA {pragma}")
        if is_outdated:
            _migrate(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _inherit_group_access(path: Path) -> None:
    """Make a new database readable by the group, if `install` has shared its directory."""
    directory_stat = path.parent.stat()
    if (
        sys.platform != "win32"
        and directory_stat.st_mode & 0o077 == 0o050
        and directory_stat.st_gid != os.getegid()
    ):
        with suppress(PermissionError):
            os.chown(path, -1, directory_stat.st_gid)
            path.chmod(0o640)


def enable_wal(connection: sqlite3.Connection) -> None:
    # The switch to WAL ignores the busy timeout, and several commands may create the store at once.
    deadline = time.monotonic() + _BUSY_TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


def connect_read_only(path: Path) -> sqlite3.Connection:
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return connect_in_memory()
    except OSError as error:
        raise StoreError(f"cannot read the state: {format_error(error)}") from None
    # Without a writer, WAL mode creates files, which a reader may have no permission to do.
    failure: sqlite3.Error | None = None
    for options in ("mode=ro", "immutable=1"):
        connection = None
        try:
            connection = sqlite3.connect(
                f"{path.as_uri()}?{options}",
                uri=True,
                timeout=_BUSY_TIMEOUT_S,
                isolation_level=None,
                check_same_thread=False,
            )
            version = _get_schema_version(connection, path)
        except sqlite3.Error as error:
            failure = error
            if connection:
                connection.close()
            continue
        if version == len(MIGRATIONS):
            return connection
        with closing(connection):  # an older format is migrated in a copy
            copy = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            connection.backup(copy)
            _migrate(copy)
            return copy
    raise StoreError(f"cannot read {path}: {failure}")


def connect_in_memory() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    _migrate(connection)
    return connection


def _get_schema_version(connection: sqlite3.Connection, path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{path} was written by a newer autoops (format {version}; this version supports"
            f" {len(MIGRATIONS)}) and was left untouched; upgrade autoops"
        )
    return version


def _migrate(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        for migration in MIGRATIONS[version:]:
            for statement in migration:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def open_private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)
