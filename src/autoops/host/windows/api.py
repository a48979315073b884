"""Windows functions through ctypes, which adds almost nothing to the daemon's memory."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, ULONG
from functools import cache
from typing import Any

assert sys.platform == "win32"

NTSTATUS = ctypes.c_long
SHARE_ALL = 0x7  # FILE_SHARE_READ, FILE_SHARE_WRITE and FILE_SHARE_DELETE

INVALID_HANDLE = HANDLE(-1).value
CURRENT_PROCESS = -1

_DUPLICATE_SAME_ACCESS = 0x2
_OPEN_EXISTING = 3
_BACKUP_SEMANTICS = 0x0200_0000  # required to open a directory
_SEARCH_SYSTEM32 = 0x800


@cache
def _load_library(name: str) -> ctypes.WinDLL:
    return ctypes.WinDLL(name, use_last_error=True, winmode=_SEARCH_SYSTEM32)


def bind_function(
    library: str, name: str, result_type: Any, *parameter_types: Any
) -> Callable[..., Any]:
    """Return a function with a prototype. Without one, ctypes would truncate handles to 32 bits."""
    function = _load_library(library)[name]
    function.restype, function.argtypes = result_type, parameter_types
    return function


UNDER_WINE = hasattr(_load_library("ntdll"), "wine_get_version")

close_handle = bind_function("kernel32", "CloseHandle", BOOL, HANDLE)
_create_file = bind_function(
    "kernel32", "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
)
_open_process = bind_function("kernel32", "OpenProcess", HANDLE, DWORD, BOOL, DWORD)
_duplicate_handle = bind_function(
    "kernel32", "DuplicateHandle", BOOL, HANDLE, HANDLE, HANDLE, LPVOID, DWORD, BOOL, DWORD
)
query_system_information = bind_function(
    "ntdll", "NtQuerySystemInformation", NTSTATUS, ULONG, LPVOID, ULONG, LPVOID
)
_convert_status_to_error = bind_function("ntdll", "RtlNtStatusToDosError", ULONG, NTSTATUS)


def create_os_error(code: int, path: str | None = None) -> OSError:
    """Return the `OSError` subclass instance for the Windows error `code`."""
    return OSError(None, ctypes.FormatError(code).strip().rstrip("."), path, code)


def check_result(result: int | None, path: str | None = None) -> int:
    """Return `result`, or raise the last Windows error if `result` is zero."""
    if not result:
        raise create_os_error(ctypes.get_last_error(), path)
    return result


def check_status(status: int, path: str | None = None) -> None:
    if status < 0:
        raise create_os_error(_convert_status_to_error(status), path)


def to_extended_path(path: str | os.PathLike[str]) -> str:
    """Return the extended form of `path`, which has no limit of 260 characters."""
    path = os.fspath(path)
    if path.startswith(("\\\\?\\", "\\\\.\\")):
        return path
    path = os.path.abspath(path)
    return "\\\\?\\UNC" + path[1:] if path.startswith("\\\\") else "\\\\?\\" + path


def open_path(path: str, access: int, flags: int = 0) -> int:
    """Return a handle on a file or directory that others can still write, rename and delete."""
    flags |= _BACKUP_SEMANTICS
    handle = _create_file(
        to_extended_path(path), access, SHARE_ALL, None, _OPEN_EXISTING, flags, None
    )
    return check_result(handle != INVALID_HANDLE and handle, path)


def open_process(pid: int, access: int) -> int:
    return check_result(_open_process(access, False, pid))


def duplicate_handle(source_process: int, handle: int, target_process: int) -> int:
    new_handle, options = HANDLE(), _DUPLICATE_SAME_ACCESS
    check_result(
        _duplicate_handle(
            source_process, handle, target_process, ctypes.byref(new_handle), 0, False, options
        )
    )
    return new_handle.value or 0


@contextmanager
def closing_handle(handle: int) -> Iterator[int]:
    try:
        yield handle
    finally:
        close_handle(handle)


class Overlapped(ctypes.Structure):
    _fields_ = (
        ("internal", LPVOID),
        ("internal_high", LPVOID),
        ("offset", ctypes.c_uint64),
        ("event", HANDLE),
    )
