"""One SQLite connection that all threads share, and that keeps working when its disk fails.

A failed write is retried after deleting the reserve file, and then in the fallback store, from
which `recover` moves back. Each operation first reconnects if another process has moved the store,
so nothing is written to a renamed or deleted file.
"""

import os
import shutil
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from json import JSONDecodeError
from pathlib import Path
from typing import Any

from autoops import codec
from autoops.errors import StoreError, format_error
from autoops.store.connection import connect, connect_read_only, open_private
from autoops.store.fallback import (
    CORRUPT_CODES,
    FallbackMarker,
    FallbackStore,
    get_error_code,
    get_inode,
)

RESERVE_BYTES = 2 * 1024 * 1024
_UNWRITABLE_CODES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
)
_MAX_RETRY_COUNT = 6


class Database:
    def __init__(self, path: Path, volatile_path: Path, *, write: bool) -> None:
        """Open the database. With `write=False`, create no file."""
        self.path = path
        self.read_only = not write
        self.degraded_reason = ""
        """Why the store was in volatile storage when last used. Empty if it was on disk."""
        self._fallback = FallbackStore(volatile_path, path)
        self._reserve_path = path.with_name("reserve")
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        self.opened_file = (path, 0)
        """The file that was last opened, or tried, and its inode."""
        self._is_connected = False
        self._has_corrupt_value = self._is_closed = False
        self.fetch_rows("SELECT 1")
        self.recover()

    def fetch_rows(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            return self._run_with_retry(lambda: self._connection.execute(sql, values).fetchall())

    def decode[T](self, body: str, value_type: type[T]) -> T:
        """Decode a stored value. Raise `StoreError` on corruption, which SQLite cannot detect."""
        try:
            return codec.decode(body, value_type)
        except (JSONDecodeError, UnicodeDecodeError) as error:
            with self._lock:
                self._has_corrupt_value = not (self.read_only or self.degraded_reason)
                self._replace_if_value_corrupt()
            raise StoreError(
                f"database {self.path} is corrupt; run `autoops cycle monitoring` to move it aside"
                " and create a new one"
            ) from error

    def write(self, sql: str, *values: object) -> None:
        self.write_many(sql, [values])

    def write_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        """Execute `sql` for each row. A read-only store ignores it, so dry runs share this code."""
        if rows and not self.read_only:
            self.run_in_transaction(lambda: self._connection.executemany(sql, rows))

    def run_in_transaction[T](self, function: Callable[[], T], *, durable: bool = False) -> T:
        """Run `function` in one transaction. It may be retried, so it must not change the host.

        Every commit survives a killed process. A `durable` commit also survives a power failure.
        """
        with self._lock:
            if self.read_only or self._connection.in_transaction:
                return function()
            try:
                return self._run_with_retry(lambda: self._run_transaction(function, durable))
            finally:
                self._replace_if_value_corrupt()

    def recover(self) -> None:
        """Move back from volatile storage and recreate the reserve file, if the disk allows it."""
        with self._lock, suppress(sqlite3.Error, OSError):
            if self.read_only:
                return
            self._reconnect_if_moved()
            if self.degraded_reason and self._get_free_bytes() >= RESERVE_BYTES:
                self._fallback.merge_and_deactivate(self._connection)
                self._reconnect_if_moved()
            if not self.degraded_reason:
                self._create_reserve_file()

    def list_corrupt_files(self) -> list[Path]:
        """Return the corrupt database files that were moved aside, oldest first."""
        return self._fallback.list_corrupt_files()

    def vacuum(self) -> None:
        """Return the pages of deleted rows to the filesystem."""
        with self._lock:
            if not self.read_only:
                # `execute` would stop after the first page.
                self._run_with_retry(
                    lambda: self._connection.executescript("PRAGMA incremental_vacuum")
                )

    def write_snapshot(self, target: Path) -> None:
        """Write a consistent copy of the database to `target`."""
        with self._lock, closing(sqlite3.connect(target)) as copy:
            self._connection.backup(copy)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._connection.close()

    def _run_transaction[T](self, function: Callable[[], T], durable: bool) -> T:
        while True:
            connection = self._connection
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                if self._get_active_file() == self.opened_file:  # it can move while BEGIN waits
                    return function()
            self._reconnect_if_moved()

    def _run_with_retry[T](self, operation: Callable[[], T]) -> T:
        if self._is_closed:
            raise StoreError(f"{self.path} has been closed")
        if self._connection.in_transaction:
            return operation()  # the transaction as a whole is what gets retried
        failure_count = 0
        while True:
            try:
                self._reconnect_if_moved()
                return operation()
            except (sqlite3.Error, OSError) as error:
                failure_count += 1
                if (
                    self.read_only
                    or failure_count > _MAX_RETRY_COUNT
                    or not self._try_recovery(error)
                ):
                    raise StoreError(f"cannot use {self.path}: {_format_cause(error)}") from error

    def _get_active_file(self) -> tuple[Path, int]:
        marker = self._fallback.read_marker()
        self.degraded_reason = marker.reason if marker else ""
        file = self._fallback.file if marker else self.path
        return file, get_inode(file)

    def _reconnect_if_moved(self) -> None:
        if (active_file := self._get_active_file()) == self.opened_file and self._is_connected:
            return
        file, inode = self.opened_file = active_file
        if self._connection is self._fallback.in_memory_connection:
            return
        self._connection.close()
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        self._is_connected = False
        opener = connect_read_only if self.read_only else connect
        self._connection = self._fallback.in_memory_connection or opener(file)
        self._is_connected = True
        if not inode and not self.read_only:
            self.opened_file = (file, get_inode(file))

    def _try_recovery(self, error: sqlite3.Error | OSError) -> bool:
        if isinstance(error, PermissionError) or _is_owned_by_other_user(self.path):
            return False  # a private fallback would hide that another user owns the store
        code = get_error_code(error)
        if self.degraded_reason or not (
            code in CORRUPT_CODES + _UNWRITABLE_CODES or isinstance(error, OSError)
        ):
            return False
        if code in CORRUPT_CODES:
            self._replace_corrupt_file(_format_cause(error))
            return True
        try:
            self._reserve_path.unlink()
        except OSError:
            self._fallback.activate(FallbackMarker(_format_cause(error)))
        return True

    def _replace_if_value_corrupt(self) -> None:
        if self._has_corrupt_value and not self._connection.in_transaction:
            self._has_corrupt_value = False
            self._replace_corrupt_file("a stored value is not valid JSON")

    def _replace_corrupt_file(self, reason: str) -> None:
        if self.opened_file == (self.path, inode := get_inode(self.path)):
            self._fallback.activate(FallbackMarker(reason, inode))
        self.recover()

    def _get_free_bytes(self) -> int:
        return shutil.disk_usage(next(p for p in self.path.parents if p.exists())).free

    def _create_reserve_file(self) -> None:
        if self._reserve_path.exists() or self._get_free_bytes() < 3 * RESERVE_BYTES:
            return
        with open(self._reserve_path, "wb", opener=open_private) as file:
            # Zeros would occupy no space on a filesystem with compression.
            file.writelines(os.urandom(65536) for _ in range(RESERVE_BYTES // 65536))


class Table:
    def __init__(self, database: Database) -> None:
        self._db = database


def _is_owned_by_other_user(path: Path) -> bool:
    if not hasattr(os, "geteuid") or not os.path.exists(path):
        return False
    return os.geteuid() not in (0, path.stat().st_uid)


def _format_cause(error: sqlite3.Error | OSError) -> str:
    return format_error(error) if isinstance(error, OSError) else str(error)[:100]
