"""Drives, and volumes that are mounted on directories. A drive that is not ready is omitted."""

import ctypes
import os
import string
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, LPWSTR, UINT
from pathlib import Path

from autoops.host.types.mounts import FilesystemUsage, Mount
from autoops.host.windows import api
from autoops.host.windows.links import read_link_target

assert sys.platform == "win32"

__all__ = ["MountTable", "get_allocated_bytes", "get_usage", "list_mounts", "read_link_target"]

_REMOTE, _CDROM, _RAMDISK = 4, 5, 6  # DRIVE_*
_READ_ONLY_VOLUME = 0x8_0000
_FAIL_CRITICAL_ERRORS = 0x1
_REFRESH_INTERVAL_S = 30.0  # inserting a disc or mounting a volume may change no drive letter

_get_logical_drives = api.bind_function("kernel32", "GetLogicalDrives", DWORD)
_get_drive_type = api.bind_function("kernel32", "GetDriveTypeW", UINT, LPCWSTR)
_get_volume_information = api.bind_function(
    *("kernel32", "GetVolumeInformationW", BOOL),
    *(LPCWSTR, LPWSTR, DWORD, LPVOID, LPVOID, LPVOID, LPWSTR, DWORD),
)
_get_volume_name = api.bind_function(
    "kernel32", "GetVolumeNameForVolumeMountPointW", BOOL, LPCWSTR, LPWSTR, DWORD
)
_find_first_volume = api.bind_function("kernel32", "FindFirstVolumeW", HANDLE, LPWSTR, DWORD)
_find_next_volume = api.bind_function("kernel32", "FindNextVolumeW", BOOL, HANDLE, LPWSTR, DWORD)
_find_volume_close = api.bind_function("kernel32", "FindVolumeClose", BOOL, HANDLE)
_get_volume_path_names = api.bind_function(
    "kernel32", "GetVolumePathNamesForVolumeNameW", BOOL, LPCWSTR, LPWSTR, DWORD, LPVOID
)
_get_disk_free_space = api.bind_function(
    "kernel32", "GetDiskFreeSpaceExW", BOOL, LPCWSTR, LPVOID, LPVOID, LPVOID
)
_set_error_mode = api.bind_function("kernel32", "SetThreadErrorMode", BOOL, DWORD, LPVOID)


class MountTable:
    """A cache of the mounts, for frequent callers."""

    def __init__(self) -> None:
        self._drive_mask, self._refresh_at = 0, 0.0
        self._mounts: list[Mount] = []

    def get_mounts(self) -> list[Mount]:
        """Return the same list object until a mount changes."""
        drive_mask = _get_logical_drives()
        if drive_mask != self._drive_mask or time.monotonic() >= self._refresh_at:
            self._drive_mask, self._refresh_at = drive_mask, time.monotonic() + _REFRESH_INTERVAL_S
            if (current_mounts := list_mounts()) != self._mounts:
                self._mounts = current_mounts
        return self._mounts

    def close(self) -> None:
        """Do nothing: no handle is kept open, so that any drive can be ejected."""


def list_mounts() -> list[Mount]:
    """Return the mounts, without contacting a file server."""
    drive_mask = _get_logical_drives()
    drives = [
        f"{name}:\\" for bit, name in enumerate(string.ascii_uppercase) if drive_mask >> bit & 1
    ]
    with _suppress_error_dialogs():
        return list(
            filter(None, map(_build_mount, dict.fromkeys((*drives, *_iter_mount_points()))))
        )


def get_usage(path: Path) -> FilesystemUsage:
    """Return the usage of the volume of `path`, as Explorer counts it. Blocks if it hangs."""
    free_bytes, total_bytes = ctypes.c_uint64(), ctypes.c_uint64()
    with _suppress_error_dialogs():
        directory = os.path.join(
            api.to_extended_path(path.parent if os.path.isfile(path) else path), ""
        )
        api.check_result(
            _get_disk_free_space(
                directory, ctypes.byref(free_bytes), ctypes.byref(total_bytes), None
            ),
            str(path),
        )
    return FilesystemUsage(max(0, total_bytes.value - free_bytes.value), free_bytes.value)


def get_allocated_bytes(file_stat: os.stat_result) -> int:
    """Return the size, since `stat` omits the allocation of a sparse or compressed file."""
    return file_stat.st_size


def _build_mount(root: str) -> Mount | None:
    if (drive_type := _get_drive_type(root)) == _REMOTE:
        return Mount(Path(root), "remote", root, root, may_hang=True)
    flags, serial = DWORD(), DWORD()
    filesystem_name, volume = ctypes.create_unicode_buffer(64), ctypes.create_unicode_buffer(64)
    if not _get_volume_information(
        root,
        None,
        0,
        ctypes.byref(serial),
        None,
        ctypes.byref(flags),
        filesystem_name,
        len(filesystem_name),
    ):
        return None  # no medium, locked by BitLocker, or not formatted
    is_filesystem_root = bool(
        _get_volume_name(root, volume, len(volume))
    )  # a drive made by `subst` has no volume
    read_only = drive_type == _CDROM or bool(flags.value & _READ_ONLY_VOLUME)
    return Mount(
        path=Path(root),
        type=filesystem_name.value,
        source=volume.value or root,
        device=volume.value or f"{serial.value:08x}",
        read_only=read_only,
        filesystem_read_only=read_only,
        is_filesystem_root=is_filesystem_root,
        has_capacity=drive_type != _CDROM,
        in_memory=drive_type == _RAMDISK,
    )


def _iter_mount_points() -> Iterator[str]:
    volume, paths = ctypes.create_unicode_buffer(64), ctypes.create_unicode_buffer(4096)
    if (search_handle := _find_first_volume(volume, len(volume))) == api.INVALID_HANDLE:
        return
    try:
        while True:
            if _get_volume_path_names(volume, paths, len(paths), ctypes.byref(DWORD())):
                mount_points = ctypes.wstring_at(paths, len(paths)).split("\0")
                yield from mount_points[: mount_points.index("")]
            if not _find_next_volume(search_handle, volume, len(volume)):
                return
    finally:
        _find_volume_close(search_handle)


@contextmanager
def _suppress_error_dialogs() -> Iterator[None]:
    """Prevent the blocking dialog with which Windows asks for a disk to be inserted."""
    previous_mode = DWORD()
    _set_error_mode(_FAIL_CRITICAL_ERRORS, ctypes.byref(previous_mode))
    try:
        yield
    finally:
        _set_error_mode(previous_mode, None)
