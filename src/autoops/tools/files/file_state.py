"""The state line of an entry: its type, mode, owner and content, as in `file 644 0 0 DIGEST`."""

import json
import os
import time
from typing import NamedTuple

from autoops.host import hashing
from autoops.host.trees import FileStat, FileType

UNREADABLE_DIGEST = "unread"
"""Stored instead of the digest of a file that could not be read."""

_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_100_000_000


class FileState(NamedTuple):
    kind: FileType
    mode: int
    uid: int
    gid: int
    content: str
    """A file's digest, or a link's target."""

    @staticmethod
    def parse(line: str) -> FileState:
        kind, mode, uid, gid, content = line.split(" ", 4)
        content = json.loads(content) if kind == FileType.LINK else content
        return FileState(FileType(kind), int(mode, 8), int(uid), int(gid), content)


def format_state_line(file_stat: FileStat, content: str = "") -> str:
    """Format a state line. `content` is a regular file's digest or a symbolic link's target."""
    content = json.dumps(content) if file_stat.kind is FileType.LINK else content
    return f"{file_stat.kind!s} {file_stat.mode:o} {file_stat.uid} {file_stat.gid} {content}"


def format_content_state_line(
    kind: FileType, mode: int, owner: tuple[int, int], data: bytes
) -> str:
    """Format a state line. `data` is a regular file's content or a symbolic link's target."""
    content = hashing.create_hasher(data).hexdigest() if kind is FileType.FILE else ""
    content = json.dumps(os.fsdecode(data)) if kind is FileType.LINK else content
    return f"{kind!s} {mode:o} {owner[0]} {owner[1]} {content}"


def get_stat_signature(file_stat: FileStat) -> str:
    """Return a string that changes with the entry: a write updates ctime, which cannot be set."""
    return f"{file_stat.inode:x} {file_stat.size:x} {file_stat.mtime_ns:x} {file_stat.ctime_ns:x}"


def get_stable_stat_signature(file_stat: FileStat) -> str | None:
    """Return the stat signature, or None if a write in the current clock tick could preserve it.

    Call this before reading the file.
    """
    return (
        get_stat_signature(file_stat)
        if time.time_ns() - file_stat.ctime_ns > get_tick_ns(file_stat.ctime_ns)
        else None
    )


def get_tick_ns(timestamp_ns: int) -> int:
    """Return how far a file timestamp can lag the clock. A round value implies a long tick."""
    return _TICK_NS if timestamp_ns % 10_000_000 else _COARSE_TICK_NS


def describe_difference(expected_line: str, observed_line: str) -> str:
    """Summarize how two state lines differ: `content, mode 644 → 666`."""
    old_state, new_state = FileState.parse(expected_line), FileState.parse(observed_line)
    if old_state.kind is not new_state.kind:
        return f"{old_state.kind.name.lower()} → {new_state.kind.name.lower()}"
    parts = []
    if old_state.content != new_state.content and new_state.content != UNREADABLE_DIGEST:
        parts.append(
            f"now points to {new_state.content}" if new_state.kind is FileType.LINK else "content"
        )
    if old_state.mode != new_state.mode:
        parts.append(f"mode {old_state.mode:o} → {new_state.mode:o}")
    if (old_state.uid, old_state.gid) != (new_state.uid, new_state.gid):
        parts.append(f"owner {old_state.uid}:{old_state.gid} → {new_state.uid}:{new_state.gid}")
    return ", ".join(parts)
