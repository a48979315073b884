"""Consistent copies of the SQLite databases among the sources, recognized by their header."""

import os
import shutil
import sqlite3
import time
from collections.abc import Container
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from autoops.errors import AutoopsError, HostError, format_error
from autoops.host.trees import DirectoryHandle, FileStat
from autoops.store.connection import open_private
from autoops.units import Size
lazy from autoops.host import live_database

SQLITE_HEADER = b"SQLite format 3\0"
PAGE_MASK = 511
"""A database is a whole number of pages, so `size & PAGE_MASK` excludes most files unread."""
LOG_SUFFIXES = ("-wal", "-journal")
SIDECAR_SUFFIXES = (*LOG_SUFFIXES, "-shm")

_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_CHUNK_BYTES = 1024 * 1024
_MAX_RESERVE_BYTES = 256_000_000


class DatabaseSnapshotError(AutoopsError):
    """There is no consistent copy of a database. The caller saves its files as they are."""


def is_database(file: BinaryIO, file_stat: FileStat) -> bool:
    if file_stat.size & PAGE_MASK:
        return False
    header = file.read(len(SQLITE_HEADER))
    file.seek(0)
    return header == SQLITE_HEADER


def is_database_entry(directory: DirectoryHandle, name: str) -> bool:
    with suppress(OSError):
        file, file_stat = directory.open(name)
        with file:
            return is_database(file, file_stat)
    return False


def is_sidecar_of(path: str, database_paths: Container[str]) -> bool:
    return path.endswith(SIDECAR_SUFFIXES) and path.rpartition("-")[0] in database_paths


def wait_for_next_tick(ctime_ns: int) -> None:
    """Sleep until the coarse file clock has passed `ctime_ns`, so that a later write is visible."""
    tick_s = 0.02 if ctime_ns % 10**9 else 2.0
    time.sleep(max(0.0, min(tick_s, ctime_ns / 1e9 + tick_s - time.time())))


def take_snapshot(
    directory: DirectoryHandle, name: str, file: BinaryIO, copy_path: Path, timeout_s: float
) -> bool:
    """Copy the committed state of the open database `file` to `copy_path`, and check the copy.

    Return False if the copy does not fit and the database has no log, so that it can be read like
    any other file. Raise `DatabaseSnapshotError` if it is locked or corrupt.
    """
    try:
        file_stats = _stat_files(directory, name)
        total_bytes = sum(file_stat.size for file_stat in file_stats.values())
        disk_usage = shutil.disk_usage(copy_path.parent)
        if total_bytes + min(_MAX_RESERVE_BYTES, disk_usage.total // 20) > disk_usage.free:
            if len(file_stats) == 1:
                return False
            raise HostError(
                f"a copy needs {Size(total_bytes)},"
                f" and {copy_path.parent} has {Size(disk_usage.free)} free"
            )
        if not _copy_if_stable(directory, name, file, file_stats, copy_path):
            delete_snapshot(copy_path)
            live_database.copy_database(Path(directory.join_path(name)), copy_path, timeout_s)
        _check_structure(copy_path)
    except (HostError, OSError, sqlite3.Error) as error:
        delete_snapshot(copy_path)
        reason = str(error) if isinstance(error, sqlite3.Error) else format_error(error)
        raise DatabaseSnapshotError(
            f"{directory.join_path(name)}: no consistent copy of this SQLite database ({reason}),"
            " so the saved file may be unusable"
        ) from None
    finally:
        file.seek(0)
    return True


def delete_snapshot(copy_path: Path, suffixes: tuple[str, ...] = ("", *SIDECAR_SUFFIXES)) -> None:
    for suffix in suffixes:
        Path(f"{copy_path}{suffix}").unlink(missing_ok=True)


def _stat_files(directory: DirectoryHandle, name: str) -> dict[str, FileStat]:
    """Return the database and its non-empty logs, by suffix."""
    file_stats = {suffix: directory.stat(name + suffix) for suffix in ("", *LOG_SUFFIXES)}
    return {
        suffix: file_stat
        for suffix, file_stat in file_stats.items()
        if file_stat and file_stat.size
    }


def _copy_if_stable(
    directory: DirectoryHandle,
    name: str,
    file: BinaryIO,
    file_stats: dict[str, FileStat],
    copy_path: Path,
) -> bool:
    """Copy the files and recover the copy as after a crash. Return False if any file changed.

    SQLite does not open the original, so this also serves a database whose writer has crashed or
    holds an exclusive lock, and one on a read-only filesystem.
    """

    def is_stable() -> bool:
        return _get_signatures(_stat_files(directory, name)) == _get_signatures(file_stats)

    # With `journal_mode` OFF or MEMORY, only the lock shows that a transaction is half written.
    if "" not in file_stats or (len(file_stats) == 1 and live_database.is_write_locked(file)):
        return False
    wait_for_next_tick(max(file_stat.ctime_ns for file_stat in file_stats.values()))
    for suffix in file_stats:
        try:
            source = directory.open(name + suffix)[0]
        except FileNotFoundError:
            return False
        with source, open(f"{copy_path}{suffix}", "w+b", opener=open_private) as target:
            while is_stable() and (chunk := source.read(_CHUNK_BYTES)):
                target.write(chunk)
            if not is_stable() or (suffix == "-journal" and _references_super_journal(target)):
                return False
    if len(file_stats) > 1:
        with closing(sqlite3.connect(copy_path)) as connection:
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA wal_checkpoint(TRUNCATE)")
        delete_snapshot(copy_path, SIDECAR_SUFFIXES)
    return True


def _get_signatures(file_stats: dict[str, FileStat]) -> dict[str, tuple[int, ...]]:
    return {
        suffix: (file_stat.inode, file_stat.size, file_stat.ctime_ns)
        for suffix, file_stat in file_stats.items()
    }


def _references_super_journal(journal: BinaryIO) -> bool:
    """Return whether `journal` names a super-journal.

    Recovery deletes the file of that name, and the owner of `journal` may have chosen any path.
    """
    journal.seek(max(0, journal.seek(0, os.SEEK_END) - len(_JOURNAL_MAGIC)))
    return journal.read() == _JOURNAL_MAGIC


def _check_structure(copy_path: Path) -> None:
    with closing(sqlite3.connect(f"{copy_path.as_uri()}?immutable=1", uri=True)) as connection:
        connection.text_factory = lambda text: text.decode(errors="replace")
        connection.executescript("PRAGMA trusted_schema = OFF; PRAGMA ignore_check_constraints = 1")
        try:
            [result] = connection.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_ERROR:
                return  # the schema needs a collation, function or module of its application
            raise
    if result != "ok" and "never used" not in result:  # a leaked page holds no data
        raise HostError(f"the database is corrupt: {result.splitlines()[-1]}")
