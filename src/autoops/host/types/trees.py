"""The platform-independent types and helpers for paths and directory entries."""

import os
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec import Struct

type ExtendedAttributes = tuple[tuple[str, bytes], ...]
"""Pairs of name and value, sorted by name."""

MAX_LINK_COUNT = 40
"""The number of symbolic links that one path may pass through, as on Linux."""


class FileType(StrEnum):
    FILE = "file"
    DIRECTORY = "folder"
    LINK = "link"
    """A symbolic link or, on Windows, any reparse point."""
    SPECIAL = "special"
    """A FIFO, socket or device."""


class FileStat(Struct, frozen=True, gc=False):
    """The metadata of an entry itself, never of a link's target."""

    kind: FileType
    mode: int
    """Only the permission bits."""
    uid: int
    gid: int
    size: int
    allocated_bytes: int = msgspec.field(name="allocated")
    atime_ns: int
    mtime_ns: int
    ctime_ns: int
    """When the content or metadata last changed. Unlike `mtime_ns`, no program can set it."""
    device: int
    inode: int
    link_count: int = msgspec.field(name="links")

    def differs_from(self, other: FileStat) -> bool:
        """Return whether the entry was replaced or changed between the two `stat` calls."""
        return self.inode != other.inode or self.ctime_ns != other.ctime_ns


def get_file_identity(path: Path) -> tuple[int, int] | None:
    """Return the device and inode that `path` resolves to, or None if `stat` fails."""
    try:
        file_stat = os.stat(path)
    except OSError:
        return None
    return file_stat.st_dev, file_stat.st_ino


def iter_lookup_paths(
    path: Path,
    read_link_target: Callable[[Path], Path | None],
    max_link_count: int = MAX_LINK_COUNT,
) -> Iterator[Path]:
    """Yield every path that is looked up to resolve the absolute `path`, including link targets."""
    resolved_path, remaining_parts, link_count = Path(), list(path.parts), 0
    while remaining_parts:
        component = Path(os.path.normpath(resolved_path / remaining_parts.pop(0)))
        yield component
        if not (target := read_link_target(component)):
            resolved_path = component
        elif (link_count := link_count + 1) <= max_link_count:
            remaining_parts[:0] = target.parts
