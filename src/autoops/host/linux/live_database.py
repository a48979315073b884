"""SQLite's POSIX locks, and chroot(2) for the process that opens another user's database."""

import fcntl
import os
import sys
from pathlib import Path
from typing import BinaryIO

from autoops.host.linux import locks
from autoops.host.linux.trees import DirectoryHandle
from autoops.host.types.trees import FileStat

assert sys.platform == "linux"

_SHARED_FIRST, _SHARED_SIZE = 0x4000_0002, 510  # as in SQLite's os.h


def is_write_locked(file: BinaryIO) -> bool:
    try:
        return locks.is_locked(file.fileno(), _SHARED_FIRST, _SHARED_SIZE, fcntl.F_RDLCK)
    except OSError:  # the filesystem has no locks
        return False


def confine_process(directory: DirectoryHandle, database_stat: FileStat) -> Path:
    """Irreversibly drop root's privileges, and return the path that now leads to `directory`."""
    if os.geteuid():
        return Path(directory.path)
    os.fchdir(directory.fileno())
    try:
        os.chroot(".")
        path = Path("/")
    except PermissionError:  # a container without CAP_SYS_CHROOT
        path = Path(directory.path)
    # Stay root if only root can modify the directory: no user can swap an entry there, and the
    # database's owner may have no access to it.
    directory_stat = directory.fstat()
    if database_stat.uid and (directory_stat.uid or directory_stat.mode & 0o022):
        os.setgroups([])
        os.setgid(database_stat.gid)
        os.setuid(database_stat.uid)
    return path
