"""Requests a read lease, which fcntl(2) refuses while the file is open or mapped for writing.

A lease also detects processes in containers. Without leases, /proc is searched instead.
"""

import fcntl
import math
import os
import re
import stat
import sys
import time
from contextlib import suppress

from autoops.host.linux import procfs
from autoops.host.linux.file_leases import has_lease_conflict
from autoops.host.linux.trees import DirectoryHandle

assert sys.platform == "linux"

_SNAPSHOT_LIFETIME_S = 1.0


class WriterDetector:
    def __init__(self, *, remote: bool) -> None:
        """Use no leases if `remote`: a remote filesystem refuses them even without a writer."""
        self._remote = remote
        self._inodes: set[int] = set()
        self._snapshot_at = -math.inf

    def has_writer(self, directory: DirectoryHandle, name: str) -> bool:
        """Return whether the file `name` is open for writing or has a writable shared mapping."""
        file, file_stat = directory.open(name)
        with file:
            is_open = None if self._remote else has_lease_conflict(file.fileno(), fcntl.F_RDLCK)
        if is_open is not None:
            return is_open
        if time.monotonic() - self._snapshot_at > _SNAPSHOT_LIFETIME_S:
            self._inodes, self._snapshot_at = _find_written_inodes(), time.monotonic()
        return file_stat.inode in self._inodes


def _find_written_inodes() -> set[int]:
    """Return inodes without devices, which differ between /proc and stat(2) on some filesystems."""
    inodes = set()
    for pid, descriptor, target in procfs.list_descriptors(timeout_s=30):
        link = f"/proc/{pid}/fd/{descriptor}"
        with suppress(OSError):  # the mode of the link reflects the access mode of the descriptor
            if target.startswith("/") and os.lstat(link).st_mode & stat.S_IWUSR:
                file_stat = os.stat(link)
                if stat.S_ISREG(file_stat.st_mode):
                    inodes.add(file_stat.st_ino)
    for pid in procfs.list_pids():
        with suppress(OSError):
            mappings = re.findall(rb"(?m)^\S+ .w.s \S+ \S+ (\d+)", procfs.read_file(pid, "maps"))
            inodes.update(map(int, mappings))
    return inodes
