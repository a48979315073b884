"""File metadata. A mode is mapped to the read-only flag and to whether the ACL is inherited."""

import msvcrt
import os
import sys
from contextlib import suppress
from ctypes.wintypes import DWORD, HANDLE
from pathlib import Path
from typing import BinaryIO

from autoops.host.types.trees import ExtendedAttributes, FileType
from autoops.host.windows import acls, api, handles

assert sys.platform == "win32"

CAN_SYNC_FILESYSTEM = False
"""Flushing a volume needs an administrator's handle on it, so callers flush each file."""

_NO_BUFFERING = 0x2000_0000

_reopen = api.bind_function("kernel32", "ReOpenFile", HANDLE, HANDLE, DWORD, DWORD, DWORD)


def set_metadata(
    file: BinaryIO,
    owner: tuple[int, int],
    mode: int,
    mtime_ns: int,
    extended_attributes: ExtendedAttributes,
) -> None:
    """Set the mtime and mode. `owner` is ignored, since Windows has no numeric ids."""
    del owner, extended_attributes
    handle = msvcrt.get_osfhandle(file.fileno())
    handles.set_times(handle, mtime_ns, mtime_ns)
    set_mode(handle, mode)


def set_mode(handle: int, mode: int) -> None:
    """Apply `mode` as `handles.get_file_stat` defines it. Keep an ACL that already matches."""
    if (file_type := handles.get_file_type(handle)) is FileType.LINK:
        return
    if file_type is FileType.FILE:
        handles.set_read_only(handle, not mode & 0o200)
    if handles.has_inherited_dacl(handle) != (is_shared := bool(mode & 0o077)):
        acls.set_dacl(handle, None if is_shared else acls.parse_sddl(acls.build_private_sddl()))


def drop_cache(file: BinaryIO) -> None:
    """Open `file` unbuffered, which makes NTFS drop its cached data if possible."""
    with suppress(OSError):
        api.close_handle(reopen_file(file, api.SHARE_ALL, _NO_BUFFERING))


def get_ctime_ns(path: Path) -> int:
    with api.closing_handle(api.open_path(str(path), handles.READ_ATTRIBUTES)) as handle:
        return handles.get_file_stat(handle, device=0).ctime_ns


def get_birth_time_ns(file: BinaryIO) -> int | None:
    return os.fstat(file.fileno()).st_birthtime_ns or None


def find_data_ranges(file: BinaryIO, size: int) -> list[tuple[int, int]]:
    """Return the whole file as one range. Holes are read as zeros."""
    del file
    return [(0, size)]


def sync_filesystem(directory: object) -> None:
    del directory


def reopen_file(file: BinaryIO, share_mode: int, flags: int = 0) -> int:
    """Return a new read handle on `file`."""
    handle = _reopen(msvcrt.get_osfhandle(file.fileno()), handles.READ_DATA, share_mode, flags)
    return api.check_result(handle != api.INVALID_HANDLE and handle)
