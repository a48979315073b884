"""The store in volatile storage, used while the disk is full, read-only or corrupt.

While the marker file exists, every process uses the fallback database and none uses the primary
one, so there is always exactly one store. The write lock of the fallback database serializes
activation and deactivation.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from autoops.errors import StoreError
from autoops.store.connection import connect, connect_in_memory, connect_read_only, open_private
from autoops.store.schema import ESSENTIAL_ROWS

CORRUPT_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_MAX_CORRUPT_FILE_COUNT = 3
_TRACK_DELETED_KEYS_SQL = (
    "CREATE TABLE IF NOT EXISTS dropped (key TEXT PRIMARY KEY)",
    """CREATE TRIGGER IF NOT EXISTS dropping AFTER DELETE ON memory
       BEGIN INSERT OR IGNORE INTO dropped VALUES (old.key); END""",
)


class FallbackMarker(NamedTuple):
    reason: str
    corrupt_inode: int = 0
    """The inode of the file to move aside. A valid file that has replaced it has another inode."""


class FallbackStore:
    def __init__(self, file: Path, primary_path: Path) -> None:
        self.file, self._primary_path = file, primary_path
        self._marker_file = f"{file}.in-use"
        self._in_memory_state: tuple[FallbackMarker, sqlite3.Connection] | None = None
        """Set if volatile storage fails too. Each process then has its own in-memory database."""

    def read_marker(self) -> FallbackMarker | None:
        if self._in_memory_state:
            return self._in_memory_state[0]
        if not os.access(self._marker_file, os.R_OK):
            return None
        try:
            inode, reason = Path(self._marker_file).read_text("utf-8", "replace").split(" ", 1)
            return FallbackMarker(reason, int(inode))
        except OSError, ValueError:  # another process is writing or deleting the marker
            return None

    @property
    def in_memory_connection(self) -> sqlite3.Connection | None:
        return self._in_memory_state[1] if self._in_memory_state else None

    def activate(self, marker: FallbackMarker) -> None:
        """Copy the readable essential rows and write `marker`, unless another process has."""
        try:
            with closing(connect(self.file)) as connection:
                self._copy_essential_rows(connection)
            if not self.read_marker():
                with open(self._marker_file, "wb", opener=open_private) as file:
                    file.write(f"{marker.corrupt_inode} {marker.reason}".encode(errors="replace"))
        except sqlite3.Error, OSError:
            self._copy_essential_rows(connection := connect_in_memory())
            self._in_memory_state = (marker, connection)

    def merge_and_deactivate(self, connection: sqlite3.Connection) -> None:
        """Merge the fallback rows into the primary database. On failure, stay in the fallback."""
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            if not (marker := self.read_marker()):
                return
            if marker.corrupt_inode and marker.corrupt_inode == get_inode(self._primary_path):
                self._move_corrupt_file()
            try:
                self._merge(connection)
            except sqlite3.Error as error:
                if get_error_code(error) in CORRUPT_CODES:
                    self._move_corrupt_file()
                self._merge(connection)
            if not self._in_memory_state:
                os.unlink(self._marker_file)
            self._in_memory_state = None

    def list_corrupt_files(self) -> list[Path]:
        return sorted(self._primary_path.parent.glob(f"{self._primary_path.name}.corrupt-*[0-9]"))

    def _copy_essential_rows(self, connection: sqlite3.Connection) -> None:
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            if self.read_marker():
                return
            for statement in _TRACK_DELETED_KEYS_SQL:
                connection.execute(statement)
            for table in (*ESSENTIAL_ROWS, "dropped"):
                connection.execute(f"DELETE FROM {table}")
            with (
                suppress(sqlite3.Error, StoreError),
                closing(connect_read_only(self._primary_path)) as primary_connection,
            ):
                for table, condition in ESSENTIAL_ROWS.items():
                    with suppress(sqlite3.Error):
                        _copy_rows(primary_connection, connection, table, condition)

    def _merge(self, source: sqlite3.Connection) -> None:
        with closing(connect(self._primary_path)) as target, target:
            target.execute("BEGIN IMMEDIATE")
            # Write even if there is nothing to merge, so that a disk that still fails is detected.
            [(version,)] = target.execute("PRAGMA user_version")
            target.execute(f"PRAGMA user_version = {version}")
            target.executemany(
                "DELETE FROM memory WHERE key = ?", source.execute("SELECT key FROM dropped")
            )
            for table in ESSENTIAL_ROWS:
                _copy_rows(source, target, table, "true")

    def _move_corrupt_file(self) -> None:
        new_path = f"{self._primary_path}.corrupt-{time.time_ns() // 1_000_000}"
        stale_paths = self.list_corrupt_files()[: 1 - _MAX_CORRUPT_FILE_COUNT]
        for suffix in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                os.rename(f"{self._primary_path}{suffix}", new_path + suffix)
            for stale_path in stale_paths:
                Path(f"{stale_path}{suffix}").unlink(missing_ok=True)


def _copy_rows(
    source: sqlite3.Connection, target: sqlite3.Connection, table: str, condition: str
) -> None:
    """Copy the rows in insertion order, on which the budgets and the audit log depend."""
    order = "1" if table in ("memory", "samples") else "rowid"
    rows = source.execute(f"SELECT * FROM {table} WHERE {condition} ORDER BY {order}")
    column_names = [column[0] for column in rows.description]
    update = "UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in column_names)
    target.executemany(
        f"INSERT INTO {table} VALUES ({','.join('?' * len(column_names))})"
        f" ON CONFLICT DO {'NOTHING' if table == 'samples' else update}",
        rows,
    )


def get_inode(path: Path) -> int:
    """Return the inode of `path`, or 0 if it cannot be read."""
    try:
        return os.stat(path).st_ino
    except OSError:
        return 0


def get_error_code(error: Exception) -> int:
    """Return SQLite's primary result code. Text that is not valid UTF-8 counts as corruption."""
    if str(error).startswith("Could not decode to UTF-8"):
        return sqlite3.SQLITE_CORRUPT
    return int(getattr(error, "sqlite_errorcode", 0) & 0xFF)
