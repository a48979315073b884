"""Kernel interfaces that some builds of CPython omit although the running kernel has them.

CPython exposes a name only if the C headers at build time define it. Portable builds, such as
those of conda-forge and uv, are compiled against headers as old as glibc 2.17 and Linux 3.10.
Everything that autoops needs and that is newer than those is defined here.
"""

import ctypes
import errno
import os
import struct
import sys

assert sys.platform == "linux"

F_OFD_GETLK = 36
F_OFD_SETLK = 37
O_TMPFILE = 0o20000000 | os.O_DIRECTORY
_RENAME_EXCHANGE = 2

# Calls added since Linux 5.1 have one number on all architectures but Alpha and MIPS.
_SYS_PIDFD_OPEN = 434

_AT_EMPTY_PATH = 0x1000
_STATX_BTIME = 0x800
_STATX = struct.Struct("=I76xqI164x")  # stx_mask and stx_btime, of struct statx

libc = ctypes.CDLL(None, use_errno=True)


def check_result(result: int, path: str | None = None) -> int:
    """Return the `result` of a libc call, or raise `OSError` from errno if it is negative."""
    if result < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number), path)
    return result


def open_pidfd(pid: int) -> int:
    """Return a close-on-exec descriptor that becomes readable when process `pid` exits.

    Raise `OSError` if there is no such process, or if the kernel is older than Linux 5.3.
    """
    return check_result(libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))))


def get_birth_time_ns(descriptor: int) -> int | None:
    """Return when the inode was created, or None if libc or the filesystem does not report it."""
    statx, buffer = getattr(libc, "statx", None), ctypes.create_string_buffer(_STATX.size)
    if not statx or statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, buffer):
        return None
    mask, seconds, nanoseconds = _STATX.unpack(buffer)
    return seconds * 10**9 + nanoseconds if mask & _STATX_BTIME and seconds else None


def exchange_names(directory_fd: int, first: str, second: str) -> None:
    """Atomically exchange two entries of a directory, with renameat2(2).

    Raise `OSError` with ENOSYS or EINVAL if libc or the filesystem does not support that.
    """
    if not hasattr(libc, "renameat2"):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    names = (directory_fd, os.fsencode(first), directory_fd, os.fsencode(second))
    check_result(libc.renameat2(*names, _RENAME_EXCHANGE))
