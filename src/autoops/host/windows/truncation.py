"""Trims a file by making its start a hole, which loses no line that is being written."""

import msvcrt
import os
import struct
import sys
from pathlib import Path
from typing import BinaryIO

import win32file

from autoops.host.windows import acls, api, file_metadata, handles

assert sys.platform == "win32"

_SET_SPARSE, _SET_ZERO_DATA = 0x9_00C4, 0x9_80C8  # FSCTL_*
_SHARE_READ_DELETE = 0x1 | 0x4
_SPARSE_UNIT_BYTES = 65_536  # NTFS frees the space of a sparse file in units of this size


def get_allocated_bytes(file: BinaryIO) -> int:
    return handles.get_file_stat(msvcrt.get_osfhandle(file.fileno()), device=0).allocated_bytes


def is_being_written(file: BinaryIO, name: str) -> bool:
    """Return whether another handle has write access. `file` must be open only for reading."""
    del name
    try:
        api.close_handle(file_metadata.reopen_file(file, _SHARE_READ_DELETE))
    except OSError as error:
        if error.winerror != handles.ERROR_SHARING_VIOLATION:
            raise
        return True
    return False


def trim_to_tail(file: BinaryIO, name: str, tail_bytes: int) -> None:
    """Free all but the last `tail_bytes` of `file`. FAT does not support this.

    The file keeps its length, since its writer may continue at its old offset.
    """
    trim_bytes = (
        (os.fstat(file.fileno()).st_size - tail_bytes) // _SPARSE_UNIT_BYTES * _SPARSE_UNIT_BYTES
    )
    if trim_bytes > 0:
        handle = msvcrt.get_osfhandle(file.fileno())
        with acls.translate_errors(name):
            win32file.DeviceIoControl(handle, _SET_SPARSE, None, 0)
            win32file.DeviceIoControl(handle, _SET_ZERO_DATA, struct.pack("qq", 0, trim_bytes), 0)


def release_freed_blocks(directory: Path) -> None:
    """Do nothing: NTFS reports freed space at once."""
    del directory
