"""Trims a file with fallocate(2). The kernel serializes that with writes, so no line is lost."""

import ctypes
import errno
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from autoops.host.linux import abi, procfs
from autoops.host.linux.trees import open_root

assert sys.platform == "linux"

_PUNCH_HOLE = 0x01 | 0x02  # FALLOC_FL_KEEP_SIZE, which FALLOC_FL_PUNCH_HOLE requires
_COLLAPSE_RANGE = 0x08
_BTRFS_SUPER_MAGIC = 0x9123683E
_CHUNK_BYTES = 1 << 20


def get_allocated_bytes(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_blocks * 512


def is_being_written(file: BinaryIO, name: str) -> bool:
    """Return whether another descriptor has `file` open for writing."""
    return any(_iter_writers(file, name))


def trim_to_tail(file: BinaryIO, name: str, tail_bytes: int) -> None:
    """Free all but the last `tail_bytes` of `file`, which is open for reading and writing.

    The file gets shorter only if every writer appends and the filesystem can collapse a range, as
    ext4 and XFS can. Otherwise it keeps its length, and its start becomes a hole. Raise `OSError`
    and change nothing if the filesystem supports neither.
    """
    descriptor = file.fileno()
    file_stat = os.fstat(descriptor)
    trim_bytes = (file_stat.st_size - tail_bytes) // file_stat.st_blksize * file_stat.st_blksize
    if trim_bytes <= 0:
        return
    if all(flags & os.O_APPEND for _, flags in _iter_writers(file, name)):
        with suppress(OSError):
            _fallocate(descriptor, _COLLAPSE_RANGE, trim_bytes)
            return
    try:
        _fallocate(descriptor, _PUNCH_HOLE, trim_bytes)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        reason = "The filesystem cannot punch holes, and truncation could lose lines"
        raise OSError(error.errno, reason, name) from None
    if _is_on_btrfs(descriptor):
        with suppress(OSError):  # without free space, the old extent stays until the next trim
            _rewrite_range(descriptor, trim_bytes, file_stat.st_size)


def _is_on_btrfs(descriptor: int) -> bool:
    statfs = (ctypes.c_ulong * 32)()  # larger than struct statfs, whose first field is f_type
    return abi.libc.fstatfs(descriptor, statfs) == 0 and statfs[0] == _BTRFS_SUPER_MAGIC


def _rewrite_range(descriptor: int, start: int, end: int) -> None:
    """Write the same bytes to the same offsets, which moves them to a new extent.

    btrfs frees an extent, of up to 128 MiB, only when the file refers to no part of it.
    """
    os.fsync(descriptor)
    for offset in range(start, end, _CHUNK_BYTES):
        os.pwrite(descriptor, os.pread(descriptor, min(_CHUNK_BYTES, end - offset), offset), offset)


def _fallocate(descriptor: int, mode: int, length: int) -> None:
    """Call fallocate(2) through libc, since `os.posix_fallocate` takes no mode."""
    fallocate = (
        getattr(abi.libc, "fallocate64", None) or abi.libc.fallocate
    )  # musl has no fallocate64
    abi.check_result(fallocate(descriptor, mode, ctypes.c_int64(0), ctypes.c_int64(length)))


def _iter_writers(file: BinaryIO, name: str) -> Iterator[tuple[int, int]]:
    """Yield the pid and flags of each other descriptor that has `file` open for writing."""
    own_descriptor, file_stat = (os.getpid(), str(file.fileno())), os.fstat(file.fileno())
    for pid, descriptor, target in procfs.list_descriptors(timeout_s=30):
        if target.endswith(f"/{name}") and (pid, descriptor) != own_descriptor:
            with suppress(OSError):
                is_same_file = os.path.samestat(file_stat, os.stat(f"/proc/{pid}/fd/{descriptor}"))
                flags = procfs.read_fdinfo(pid, descriptor).flags
                if is_same_file and flags & os.O_ACCMODE:
                    yield pid, flags


def release_freed_blocks(directory: Path) -> None:
    """Commit the open transaction. Until then, btrfs and ZFS count freed blocks as used."""
    with suppress(OSError), open_root(directory) as root:
        abi.libc.syncfs(root.fileno())
