"""Measures a directory tree in bounded time and memory, and finds its largest directories."""

import errno
import heapq
import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from autoops.errors import format_error
from autoops.host import mounts
from autoops.model import FrozenStruct
from autoops.units import Duration

_MAX_TRACKED_COUNT = 50_000  # for unvisited directories, and for hard-linked files
_MAX_LARGEST_COUNT = 5
_MIN_LARGE_FRACTION = 0.1
# Visit these directories first, so that a walk that times out has covered the usual causes.
_PRIORITY_DIRECTORY_NAMES = {
    "cache",
    "data",
    "home",
    "log",
    "logs",
    "spool",
    "srv",
    "temp",
    "tmp",
    "var",
}


class DirectorySize(FrozenStruct, frozen=True):
    path: str
    bytes: int
    files: int
    """The number of inodes below the directory, including those of subdirectories."""


class TreeSize(FrozenStruct, frozen=True):
    total: DirectorySize
    largest: tuple[DirectorySize, ...]
    """Ranked by size, excluding the size of any large subdirectory."""
    directory_mtime_ns: int
    """The latest modification time of any directory in the tree."""
    incomplete_reason: str
    """Why part of the tree was not counted, or an empty string."""


def measure_tree(
    root: Path, *, timeout_s: float, by_file_count: bool = False, expected_total: int = 0
) -> TreeSize:
    """Measure `root`, without following links below it or entering other mounts.

    A directory is large if it has a tenth of `expected_total`, which is in bytes, or in files with
    `by_file_count`.
    """
    return _TreeWalker(
        timeout_s,
        (lambda _, file_count: file_count) if by_file_count else (lambda size_bytes, _: size_bytes),
    ).run(os.path.realpath(root), expected_total)


@dataclass
class _StackFrame:
    path: str
    size_bytes: int = 0
    file_count: int = 0
    attributed_size: int = 0
    pending_names: list[str] = field(default_factory=list)


class _TreeWalker:
    def __init__(self, timeout_s: float, select_metric: Callable[[int, int], int]) -> None:
        self._timeout_s, self._deadline = timeout_s, time.monotonic() + timeout_s
        self._select_metric = select_metric
        self._mount_points = {str(mount.path) for mount in mounts.list_mounts()}
        self._hard_link_inodes: set[int] = set()
        self._largest: list[tuple[int, str, DirectorySize]] = []
        self._pending_count = self._mtime_ns = 0
        self._incomplete_reason = ""

    def run(self, root: str, expected_total: int) -> TreeSize:
        self._mtime_ns = os.stat(root).st_mtime_ns
        stack = [root_frame := self._scan_directory(root)]
        while stack and not self._is_timed_out():
            if (frame := stack[-1]).pending_names:
                self._pending_count -= 1
                stack.append(
                    self._scan_directory(os.path.join(frame.path, frame.pending_names.pop()))
                )
            else:
                self._pop_directory(stack, expected_total)
        partial_total = sum(
            self._select_metric(frame.size_bytes, frame.file_count) for frame in stack
        )
        while stack:
            self._pop_directory(stack, partial_total)
        largest = tuple(directory for *_, directory in sorted(self._largest, reverse=True))
        return TreeSize(
            DirectorySize(root, root_frame.size_bytes, root_frame.file_count),
            largest,
            self._mtime_ns,
            self._incomplete_reason,
        )

    def _scan_directory(self, path: str) -> _StackFrame:
        frame = _StackFrame(path)
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if self._is_timed_out():
                        break
                    if entry.path not in self._mount_points:
                        self._count_entry(entry, frame)
        except FileNotFoundError, NotADirectoryError:
            pass
        except OSError as error:
            self._incomplete_reason = (
                f"{path[:200]}... was not counted: the path is too long"
                if error.errno == errno.ENAMETOOLONG
                else format_error(error)
            )
        frame.pending_names.sort(key=lambda name: name.lower() in _PRIORITY_DIRECTORY_NAMES)
        return frame

    def _count_entry(self, entry: os.DirEntry[str], frame: _StackFrame) -> None:
        try:
            file_stat = entry.stat(follow_symlinks=False)
        except FileNotFoundError:
            return
        if stat.S_ISDIR(file_stat.st_mode):
            self._mtime_ns = max(self._mtime_ns, file_stat.st_mtime_ns)
            if self._pending_count >= _MAX_TRACKED_COUNT:
                self._incomplete_reason = (
                    f"{frame.path} has more than {_MAX_TRACKED_COUNT:,} directories"
                )
            elif not getattr(file_stat, "st_reparse_tag", 0):  # a junction is a link too
                self._pending_count += 1
                frame.pending_names.append(entry.name)
        else:
            if file_stat.st_nlink > 1:
                if file_stat.st_ino in self._hard_link_inodes:
                    return
                if len(self._hard_link_inodes) < _MAX_TRACKED_COUNT:
                    self._hard_link_inodes.add(file_stat.st_ino)
            frame.size_bytes += mounts.get_allocated_bytes(file_stat)
        frame.file_count += 1

    def _pop_directory(self, stack: list[_StackFrame], total: int) -> None:
        frame = stack.pop()
        unattributed_size = (
            self._select_metric(frame.size_bytes, frame.file_count) - frame.attributed_size
        )
        if unattributed_size and unattributed_size >= _MIN_LARGE_FRACTION * total:
            frame.attributed_size += unattributed_size
            size = DirectorySize(frame.path, frame.size_bytes, frame.file_count)
            heapq.heappush(self._largest, (unattributed_size, frame.path, size))
            if len(self._largest) > _MAX_LARGEST_COUNT:
                heapq.heappop(self._largest)
        if stack:
            stack[-1].size_bytes += frame.size_bytes
            stack[-1].file_count += frame.file_count
            stack[-1].attributed_size += frame.attributed_size

    def _is_timed_out(self) -> bool:
        if is_timed_out := time.monotonic() > self._deadline:
            self._incomplete_reason = f"counting took more than {Duration(self._timeout_s)}"
        return is_timed_out
