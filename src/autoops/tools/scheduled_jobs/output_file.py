"""Finds the files that a job has written."""

import glob
import os
import stat
from contextlib import suppress
from itertools import islice
from pathlib import Path

from autoops.errors import HostError
from autoops.model import FrozenStruct
from autoops.units import MINUTE
lazy from autoops.host import mounts, trees
lazy from autoops.host.writers import WriterDetector

_MAX_MATCH_COUNT = 100_000
MAX_CLOCK_SKEW_S = 5 * MINUTE
"""The clock of a file server may be ahead by this much."""


class OutputFile(FrozenStruct, frozen=True):
    path: str
    modified_at: float
    changed_at: float
    size_bytes: int | None
    """None for a directory."""

    def get_written_at(self, now: float) -> float:
        """Return the modification time, or the best substitute if that is in the future."""
        is_in_future = self.modified_at > now + MAX_CLOCK_SKEW_S
        return min(self.changed_at if is_in_future else self.modified_at, now)

    def is_same_version(self, other: OutputFile) -> bool:
        return (self.path, self.modified_at, self.size_bytes) == (
            other.path,
            other.modified_at,
            other.size_bytes,
        )


def list_output_files(pattern: Path, now: float) -> list[OutputFile]:
    """Return the matches of `pattern`, oldest first. An unreadable directory raises `OSError`."""
    paths = [str(pattern)]
    if glob.has_magic(paths[0]) and not os.path.lexists(pattern):
        paths = list(islice(glob.iglob(paths[0], recursive=True), _MAX_MATCH_COUNT + 1))
        if len(paths) > _MAX_MATCH_COUNT:
            raise HostError(f"output_file {pattern} matches over {_MAX_MATCH_COUNT:,} files")
        if not paths:  # glob ignores a permission error
            with suppress(FileNotFoundError):
                os.listdir(next(p for p in pattern.parents if not glob.has_magic(str(p))))
    files = []
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            file_stat = os.stat(path)
            size_bytes = file_stat.st_size if stat.S_ISREG(file_stat.st_mode) else None
            files.append(OutputFile(path, file_stat.st_mtime, file_stat.st_ctime, size_bytes))
    # After a backward step of the clock, a file from the future must not hide the newer ones.
    return sorted(
        files,
        key=lambda file: (file.get_written_at(now) if not _is_ahead(file, now) else 0, file.path),
    )


def has_writer(file: OutputFile) -> bool:
    """Return whether a process has `file` open for writing, as far as this user can tell."""
    path = Path(file.path).resolve()
    with suppress(OSError, HostError), trees.open_root(path.parent) as directory:
        is_remote = mounts.find_mount(path, mounts.list_mounts()).may_hang
        return WriterDetector(remote=is_remote).has_writer(directory, path.name)
    return False


def _is_ahead(file: OutputFile, now: float) -> bool:
    return min(file.modified_at, file.changed_at) > now + MAX_CLOCK_SKEW_S
