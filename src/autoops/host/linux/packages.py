"""Queries dpkg or rpm, whichever this machine has."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from autoops.errors import HostError
from autoops.host.linux import dpkg, locks, rpm
from autoops.host.types.packages import PackageFileRecord
from autoops.model import ChangeRecord

assert sys.platform == "linux"

MAX_CHANGE_COUNT = 50


def is_package_manager_running() -> bool:
    """Return whether a package manager holds its lock. Only root can test the locks."""
    return any(map(_is_locked, (*dpkg.list_lock_files(), *rpm.list_lock_files())))


def is_package_changing(get_path: Callable[[], str]) -> bool:
    """Return whether a package manager may be changing the package that owns a file.

    `get_path` returns the path of that file, and is called only if dpkg is running.
    """
    if any(map(_is_locked, rpm.list_lock_files())):
        return True  # rpm does not expose the packages in its transaction
    if not any(map(_is_locked, dpkg.list_lock_files())) or not (path := get_path()):
        return False
    try:
        return dpkg.is_package_in_transition(path)
    except HostError:
        return True


def get_database_mtime_ns() -> int:
    """Return the mtime of the package database, or 0. It is cheap enough for every check run."""
    return dpkg.get_database_mtime_ns() or rpm.get_database_mtime_ns()


def find_operation_start(since: float) -> float:
    """Return a lower bound for the start of the first operation that ran after `since`.

    The bound is `since` itself unless dpkg's log gives a later one. rpm logs no removals.
    """
    with suppress(OSError):
        if dpkg.get_database_mtime_ns():
            return dpkg.find_operation_start(since)
    return since


def list_recent_changes(since: float) -> list[ChangeRecord]:
    """Return the latest installs, upgrades and removals, oldest first, or [] on an error."""
    if get_database_mtime_ns() >= since * 1e9:
        with suppress(OSError, HostError):
            changes = (dpkg if dpkg.get_database_mtime_ns() else rpm).list_changes(since)
            return sorted(changes, key=lambda change: change.at)[-MAX_CHANGE_COUNT:]
    return []


def list_package_files(root: str, since_ns: int) -> Iterator[PackageFileRecord]:
    """Yield the packaged paths at or below the real path `root`, with /usr merged."""
    manager = dpkg if dpkg.get_database_mtime_ns() else rpm  # rpm yields nothing if it is absent
    # Packages still list /bin/ls where /bin has become a link to /usr/bin.
    merged_usr_prefixes = tuple(
        f"/{name}/"
        for name in ("bin", "sbin", "lib", "lib32", "lib64", "libx32")
        if os.path.realpath(f"/{name}") == f"/usr/{name}"
    )
    root_prefix = root.rstrip("/") + "/"
    for record in manager.list_package_files(root.removeprefix("/usr"), since_ns):
        path = f"/usr{record.path}" if record.path.startswith(merged_usr_prefixes) else record.path
        if path == root or path.startswith(root_prefix):
            yield PackageFileRecord(path, record.package, record.is_recent, record.digest)


def _is_locked(path: Path) -> bool:
    """Test the first byte of `path`: dpkg and rpm both lock the whole file."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return locks.is_locked(file.fileno(), 0)
    return False
