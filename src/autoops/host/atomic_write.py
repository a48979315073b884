"""File writes that a crash or a full disk cannot leave incomplete."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from autoops.model import generate_id

PARTIAL_SUFFIX = ".partial"
_ABANDONED_AFTER_NS = 3600 * 10**9


def is_abandoned(name: str, ctime_ns: int, now_ns: int) -> bool:
    """Return whether `name` is an autoops temporary file so old that its writer must have died."""
    return is_partial_name(name) and now_ns - ctime_ns > _ABANDONED_AFTER_NS


def is_partial_name(name: str) -> bool:
    """Return whether `name` has the form `.ID.partial` of autoops's temporary files."""
    return (
        name.endswith(PARTIAL_SUFFIX)
        and re.fullmatch(r"\.[a-f][0-9a-f]{9}", name.removesuffix(PARTIAL_SUFFIX)) is not None
    )


@contextmanager
def open_replacement(path: Path, mode: int = 0o600) -> Iterator[BinaryIO]:
    """Yield a file that is synced and atomically replaces `path`, unless the block raises."""
    partial_path = path.with_name(f".{generate_id()}{PARTIAL_SUFFIX}")
    try:
        with open(
            partial_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)
        ) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _rename_with_retry(partial_path, path)
    finally:
        partial_path.unlink(missing_ok=True)
    sync_directory(path.parent)


def write(path: Path, data: bytes | str, mode: int = 0o600) -> None:
    with open_replacement(path, mode) as file:
        file.write(data.encode(errors="backslashreplace") if isinstance(data, str) else data)


def write_public(path: Path, text: str, mode: int = 0o644) -> None:
    """Write a file that other users read. It appears with `mode`, regardless of the umask.

    On Windows the file inherits the ACL of its directory.
    """
    with open_replacement(path) as file:
        file.write(text.encode(errors="backslashreplace"))
        if sys.platform != "win32":
            os.fchmod(file.fileno(), mode)  # not by path: another user may own the directory


def _rename_with_retry(partial_path: Path, path: Path) -> None:
    """Rename, with retries on Windows, where a reader or a virus scanner briefly blocks that."""
    for _ in range(20 if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            partial_path.replace(path)
            return
        time.sleep(0.05)
    partial_path.replace(path)


def sync_files(paths: Iterable[Path]) -> None:
    """Flush written files. They share filesystem commits, unlike with an fsync after each write."""
    for path in paths:
        with open(path, "r+b", buffering=0) as file:  # Windows flushes only a writable handle
            os.fsync(file.fileno())


def sync_directory(directory: Path) -> None:
    """Make a rename in `directory` durable. Windows has no such call; NTFS journals renames."""
    if sys.platform != "win32":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
