"""The expected and observed states of watched files, in an owner-only SQLite database.

A baseline path is "" for the watched root itself and "/a/b" below it. Column `good` holds the
expected state, which an operator or a package's record accepted, and `seen` holds the observed
state; NULL means absent. A difference between them is evaluated at the time in `due`, and is part
of a finding from the time in `told`. Its `cause` is NULL until it is classified. A whole tree is
never held in memory.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from os import fsdecode, fsencode
from pathlib import Path
from typing import Any, NamedTuple

from autoops.errors import StoreError, format_error
from autoops.store.connection import enable_wal, open_private

FILE_NAME = "files.db"
_SCHEMA_VERSION = 1
_SCHEMA = (
    """CREATE TABLE roots (
        id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB NOT NULL UNIQUE, real BLOB NOT NULL,
        lost INTEGER NOT NULL, learned INTEGER NOT NULL DEFAULT 0,
        packages_ns INTEGER NOT NULL DEFAULT 0, news INTEGER NOT NULL DEFAULT 0)""",
    """CREATE TABLE entries (
        root INTEGER NOT NULL, folder BLOB NOT NULL, name BLOB NOT NULL, good TEXT, seen TEXT,
        stamp TEXT, problem TEXT, due REAL, told REAL, package TEXT,
        PRIMARY KEY (root, folder, name)) WITHOUT ROWID""",
    "CREATE INDEX entries_due ON entries (root, due) WHERE due IS NOT NULL",
    "CREATE INDEX entries_told ON entries (root) WHERE told IS NOT NULL",
    "CREATE INDEX entries_unread ON entries (root) WHERE problem IS NOT NULL",
    """CREATE TABLE saved (
        root INTEGER NOT NULL, digest TEXT NOT NULL, size INTEGER NOT NULL,
        PRIMARY KEY (root, digest)) WITHOUT ROWID""",
)
# Release 0.1.0 names its columns, so it can still use a file that has these. The version stays 1.
_SCHEMA_ADDITIONS = (
    "ALTER TABLE roots ADD COLUMN mounts BLOB NOT NULL DEFAULT x''",
    "ALTER TABLE roots ADD COLUMN changed_mounts BLOB NOT NULL DEFAULT x''",
    "ALTER TABLE roots ADD COLUMN ignored BLOB NOT NULL DEFAULT x''",
    "ALTER TABLE roots ADD COLUMN scanned_at REAL NOT NULL DEFAULT 0",
    "ALTER TABLE roots ADD COLUMN changed_at REAL NOT NULL DEFAULT 0",
    "ALTER TABLE roots ADD COLUMN overrun_until REAL NOT NULL DEFAULT 0",
    "ALTER TABLE roots ADD COLUMN action_started_at REAL NOT NULL DEFAULT 0",
    "ALTER TABLE entries ADD COLUMN cause TEXT",
    "CREATE INDEX entries_unclassified ON entries (root) WHERE good IS NOT seen AND cause IS NULL",
)
_CORRUPTION_ERROR_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_BUSY_TIMEOUT_S = 30.0


class CorruptBaselineError(StoreError):
    """The database file is corrupt; see `move_corrupt_baseline`."""


class RootMetadata(NamedTuple):
    id: int
    real_path: str
    """The root's path with symbolic links resolved, as of the last time it was accepted."""
    is_lost: bool
    """The previous baseline was corrupt or deleted, and no operator has accepted this one."""
    is_initialized: bool
    """The initial scan has finished."""
    packages_ns: int
    """The mtime of the package database when the root was last compared with it."""
    change_counter: int
    """Incremented whenever a new difference is reported."""
    scanned_at: float
    """The start time of the last full scan whose differences were all classified."""
    changed_at: float
    """When a difference last appeared or changed."""
    overrun_until: float
    """A change before this time continues changes that started during a pause."""
    action_started_at: float
    """Nonzero while autoops is changing the root, and after it was killed doing so."""
    mounts: str
    """The filesystems that the baseline was taken on, as JSON. Empty if they were not recorded."""
    changed_mounts: str
    """The paths whose filesystem was not the recorded one at `scanned_at`, as JSON."""
    ignored_pattern: str
    """The regular expression for ignored paths that was in force at `scanned_at`."""


ROOT_COLUMNS = {name: name for name in RootMetadata._fields} | {
    "real_path": "real",
    "is_lost": "lost",
    "is_initialized": "learned",
    "change_counter": "news",
    "ignored_pattern": "ignored",
}
"""The column of `roots` for each field of `RootMetadata`, in the order of the fields."""


class BaselineDatabase:
    """A connection for one thread at a time. Each thread or process may open its own."""

    def __init__(self, directory: Path, *, write: bool) -> None:
        """Open the database or, without `write`, a temporary copy that a read-only scan updates."""
        self.path = directory / FILE_NAME
        self.is_persistent = write
        with self._translate_errors():
            self._connection = _open_connection(self.path, write=write)
            self._inode = self.path.stat().st_ino if write else 0

    def fetch_rows(self, sql: str, *parameters: object) -> list[Any]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._create_store_error(error) from error

    def execute_many(self, sql: str, rows: Iterable[tuple[object, ...]]) -> None:
        with self.transaction():
            self._connection.executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._connection.in_transaction:
            yield
            return
        with self._translate_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def checkpoint(self) -> None:
        """Make all commits survive a power failure. Without this, they survive only a crash."""
        self.fetch_rows("PRAGMA wal_checkpoint(FULL)")

    def get_data_version(self) -> int:
        """Return a number that changes after a write through any other connection."""
        return int(self.fetch_rows("PRAGMA data_version")[0][0])

    def is_current(self) -> bool:
        """Return False for a temporary copy, or if the file has been deleted or moved."""
        with suppress(OSError):
            return self.is_persistent and os.stat(self.path).st_ino == self._inode
        return False

    def list_root_paths(self) -> list[str]:
        return [fsdecode(path) for (path,) in self.fetch_rows("SELECT path FROM roots")]

    def get_root_metadata(self, root_path: str) -> RootMetadata | None:
        return self.find_root_metadata("path", fsencode(root_path))

    def find_root_metadata(self, column: str, value: object) -> RootMetadata | None:
        sql = f"SELECT {', '.join(ROOT_COLUMNS.values())} FROM roots WHERE {column} = ?"
        for metadata in map(RootMetadata._make, self.fetch_rows(sql, value)):
            return metadata._replace(
                real_path=fsdecode(metadata.real_path),
                is_lost=bool(metadata.is_lost),
                is_initialized=bool(metadata.is_initialized),
                mounts=fsdecode(metadata.mounts),
                changed_mounts=fsdecode(metadata.changed_mounts),
                ignored_pattern=fsdecode(metadata.ignored_pattern),
            )
        return None

    def add_root(self, root_path: str, real_path: str, *, is_lost: bool) -> None:
        sql = "INSERT OR IGNORE INTO roots (path, real, lost) VALUES (?, ?, ?)"
        self.fetch_rows(sql, fsencode(root_path), fsencode(real_path), is_lost)

    def delete_root(self, root_path: str) -> None:
        with self.transaction():
            self.fetch_rows("DELETE FROM roots WHERE path = ?", fsencode(root_path))
            for table in ("entries", "saved"):
                self.fetch_rows(f"DELETE FROM {table} WHERE root NOT IN (SELECT id FROM roots)")
        with self._translate_errors():
            self._connection.executescript("PRAGMA incremental_vacuum")

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._create_store_error(error) from error

    def _create_store_error(self, error: sqlite3.Error | OSError) -> StoreError:
        if isinstance(error, OSError):
            return StoreError(f"cannot use the baseline: {format_error(error)}")
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _CORRUPTION_ERROR_CODES:
            return CorruptBaselineError(f"the baseline {self.path} is corrupt ({error})")
        return StoreError(f"cannot use the baseline {self.path}: {error}")


def move_corrupt_baseline(directory: Path) -> None:
    """Rename the corrupt database so that a new one can be created. Keep only the latest."""
    for suffix in ("-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            (directory / f"{FILE_NAME}{suffix}").replace(directory / f"{FILE_NAME}.corrupt{suffix}")


def _open_connection(database_path: Path, *, write: bool) -> sqlite3.Connection:
    if write and not database_path.exists():
        # Only if it is absent: closing any descriptor of a file releases this process's locks.
        os.close(open_private(database_path, os.O_CREAT | os.O_WRONLY))
    # An empty name opens a database in memory, which spills into an unnamed temporary file.
    connection = _create_connection(str(database_path) if write else "")
    try:
        (_configure_for_writing if write else _copy_database)(connection, database_path)
        _create_tables(connection, database_path)
    except BaseException:
        connection.close()
        raise
    return connection


def _configure_for_writing(connection: sqlite3.Connection, database_path: Path) -> None:
    if not _read_schema_version(connection, database_path):
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    enable_wal(connection)
    for pragma in (
        "synchronous = NORMAL",
        "cache_size = -256",
        "secure_delete = ON",  # erases the paths of a removed root; the default varies by build
        "journal_size_limit = 1000000",
    ):
        connection.execute(f"PRAGMA {pragma}")


def _copy_database(target: sqlite3.Connection, database_path: Path) -> None:
    target.execute("PRAGMA cache_size = -16000")
    with suppress(FileNotFoundError, NotADirectoryError):
        database_path.stat()
        # If no writer has the database open, `mode=ro` would create the write-ahead log.
        options = "mode=ro" if os.path.exists(f"{database_path}-wal") else "immutable=1"
        with closing(_create_connection(f"{database_path.as_uri()}?{options}")) as source:
            _read_schema_version(source, database_path)
            source.backup(target)


def _create_connection(name: str) -> sqlite3.Connection:
    return sqlite3.connect(
        name, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True
    )


def _read_schema_version(connection: sqlite3.Connection, database_path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > _SCHEMA_VERSION:
        raise StoreError(
            f"{database_path} was written by a newer autoops (format {version}; this version"
            f" supports {_SCHEMA_VERSION}) and was not modified; upgrade autoops"
        )
    return version


def _create_tables(connection: sqlite3.Connection, database_path: Path) -> None:
    if _read_schema_version(connection, database_path) and _has_schema_additions(connection):
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        # Test again, since another process may have created the tables.
        if not _read_schema_version(connection, database_path):
            for statement in _SCHEMA:
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {_SCHEMA_VERSION}")
        if not _has_schema_additions(connection):
            for statement in _SCHEMA_ADDITIONS:
                connection.execute(statement)


def _has_schema_additions(connection: sqlite3.Connection) -> bool:
    sql = "SELECT 1 FROM sqlite_master WHERE name = 'entries_unclassified'"
    return bool(connection.execute(sql).fetchall())
