"""File metadata through fchown(2) and related calls."""

import errno
import os
import stat
import sys
from pathlib import Path
from typing import BinaryIO

from autoops.host.linux import abi, attributes
from autoops.host.linux.trees import DirectoryHandle
from autoops.host.types.trees import ExtendedAttributes

assert sys.platform == "linux"

CAN_SYNC_FILESYSTEM = True


def set_metadata(
    file: BinaryIO,
    owner: tuple[int, int],
    mode: int,
    mtime_ns: int,
    extended_attributes: ExtendedAttributes,
) -> None:
    descriptor = file.fileno()
    try:
        os.fchown(descriptor, *owner)  # first, since it clears set-id bits and capabilities
    except OSError:
        mode &= ~(stat.S_ISUID | stat.S_ISGID)  # they would grant this process's privileges
    os.fchmod(
        descriptor,
        attributes.write(file, extended_attributes, mode) if extended_attributes else mode,
    )
    os.utime(descriptor, ns=(mtime_ns, mtime_ns))


def drop_cache(file: BinaryIO) -> None:
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def get_ctime_ns(path: Path) -> int:
    return path.stat().st_ctime_ns


def get_birth_time_ns(file: BinaryIO) -> int | None:
    return abi.get_birth_time_ns(file.fileno())


def find_data_ranges(file: BinaryIO, size: int) -> list[tuple[int, int]]:
    ranges, end = [], 0
    try:
        while (start := file.seek(end, os.SEEK_DATA)) < size:
            end = min(size, file.seek(start, os.SEEK_HOLE))
            ranges.append((start, end))
    except OSError as error:
        if error.errno != errno.ENXIO:  # ENXIO means that only a hole follows
            ranges = [(0, size)]
    file.seek(0)
    return ranges


def sync_filesystem(directory: DirectoryHandle) -> None:
    abi.check_result(abi.libc.syncfs(directory.fileno()), directory.path)
