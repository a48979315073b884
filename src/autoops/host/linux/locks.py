"""Open-file-description locks: unlike POSIX locks, they belong to a descriptor, not a process."""

import errno
import fcntl
import os
import struct
import sys

from autoops.host.linux import abi

assert sys.platform == "linux"

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


def try_lock(descriptor: int, offset: int) -> bool:
    try:
        fcntl.fcntl(descriptor, abi.F_OFD_SETLK, _pack_lock(offset))
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
        return _try_lock_read_only(descriptor, offset)
    return True


def _try_lock_read_only(descriptor: int, offset: int) -> bool:
    """Take a shared lock, the only kind for a read-only descriptor.

    Keep it only if it has no other holder.
    """
    try:
        fcntl.fcntl(descriptor, abi.F_OFD_SETLK, _pack_lock(offset, fcntl.F_RDLCK))
    except BlockingIOError:
        return False
    if is_shared := is_locked(descriptor, offset):
        fcntl.fcntl(descriptor, abi.F_OFD_SETLK, _pack_lock(offset, fcntl.F_UNLCK))
    return not is_shared


def is_locked(
    descriptor: int, offset: int, length: int = 1, lock_type: int = fcntl.F_WRLCK
) -> bool:
    """Return whether another lock conflicts with `lock_type`. `length=0` means unbounded."""
    conflicting_lock = fcntl.fcntl(
        descriptor, abi.F_OFD_GETLK, _pack_lock(offset, lock_type, length)
    )
    return bool(_FLOCK.unpack(conflicting_lock)[0] != fcntl.F_UNLCK)


def _pack_lock(offset: int, lock_type: int = fcntl.F_WRLCK, length: int = 1) -> bytes:
    return _FLOCK.pack(lock_type, os.SEEK_SET, offset, length, 0)
