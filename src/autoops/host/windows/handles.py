"""Queries and changes of a file through its handle.

These use the native NT calls, because Win32 cannot open a name relative to a directory handle. They
also have no path length limit and no reserved names.
"""

import ctypes
import struct
import sys
from collections.abc import Iterator
from ctypes.wintypes import BOOLEAN, DWORD, HANDLE, INT, LPVOID, LPWSTR, ULONG, USHORT

from autoops.host.types.trees import FileStat, FileType
from autoops.host.windows import api

assert sys.platform == "win32"

READ_DATA, WRITE_DATA, APPEND_DATA, TRAVERSE = 0x1, 0x2, 0x4, 0x20
READ_ATTRIBUTES, WRITE_ATTRIBUTES = 0x80, 0x100
DELETE, READ_CONTROL, WRITE_DAC, WRITE_OWNER = 0x1_0000, 0x2_0000, 0x4_0000, 0x8_0000
OPEN, CREATE = 1, 2
DIRECTORY_ONLY, DELETE_ON_CLOSE, OPEN_REPARSE_POINT = 0x1, 0x1000, 0x20_0000
ERROR_SHARING_VIOLATION = 32

_SYNCHRONIZE, _SYNCHRONOUS_IO, _CASE_INSENSITIVE = 0x10_0000, 0x20, 0x40
_READ_ONLY, _DIRECTORY, _NORMAL, _REPARSE_POINT = 0x1, 0x10, 0x80, 0x400
_DACL, _DACL_PROTECTED = 0x4, 0x1000
_UNIX_EPOCH_TICKS = 116_444_736_000_000_000  # 1970, in 100 ns since 1601

# FILE_INFORMATION_CLASS
_BASIC, _RENAME, _LINK, _NAMES, _DISPOSITION, _ALL = 4, 10, 11, 12, 13, 18
_DISPOSITION_EX, _RENAME_EX = 64, 65
_BASIC_INFORMATION = struct.Struct("4qI4x")
_ALL_INFORMATION = struct.Struct("4qI4x2qI4xQ")  # the basic, standard and internal information
# POSIX semantics; fail for a running executable; ignore the read-only flag.
_POSIX_DELETE_FLAGS = 0x1 | 0x2 | 0x4 | 0x10
_POSIX_RENAME_FLAGS = 0x1 | 0x2 | 0x40  # POSIX semantics, even if read-only


def _to_ntstatus(code: int) -> int:
    return api.NTSTATUS(code).value


_BUFFER_OVERFLOW, _BUFFER_TOO_SMALL = _to_ntstatus(0x8000_0005), _to_ntstatus(0xC000_0023)
_END_OF_LISTING = (_to_ntstatus(0x8000_0006), _to_ntstatus(0xC000_000F))
_CANNOT_DELETE = _to_ntstatus(0xC000_0121)
# The statuses with which FAT, file servers and Windows before 1809 reject the `_EX` classes.
_UNSUPPORTED = tuple(map(_to_ntstatus, (0xC000_0002, 0xC000_0003, 0xC000_000D, 0xC000_00BB)))

_nt_create_file = api.bind_function(
    *("ntdll", "NtCreateFile", api.NTSTATUS, LPVOID, DWORD, LPVOID, LPVOID, LPVOID),
    *(ULONG, ULONG, ULONG, ULONG, LPVOID, ULONG),
)
_nt_query_information, _nt_set_information = (
    api.bind_function("ntdll", name, api.NTSTATUS, HANDLE, LPVOID, LPVOID, ULONG, INT)
    for name in ("NtQueryInformationFile", "NtSetInformationFile")
)
_nt_query_directory = api.bind_function(
    *("ntdll", "NtQueryDirectoryFile", api.NTSTATUS, HANDLE, HANDLE, LPVOID, LPVOID, LPVOID),
    *(LPVOID, ULONG, INT, BOOLEAN, LPVOID, BOOLEAN),
)
_nt_query_security = api.bind_function(
    "ntdll", "NtQuerySecurityObject", api.NTSTATUS, HANDLE, DWORD, LPVOID, ULONG, LPVOID
)
_get_final_path_name = api.bind_function(
    "kernel32", "GetFinalPathNameByHandleW", DWORD, HANDLE, LPWSTR, DWORD, DWORD
)

_IoStatusBlock = ctypes.c_size_t * 2  # IO_STATUS_BLOCK


class _UnicodeString(ctypes.Structure):
    _fields_ = (("length", USHORT), ("maximum_length", USHORT), ("buffer", ctypes.c_char_p))


class _ObjectAttributes(ctypes.Structure):
    _fields_ = (
        ("size", ULONG),
        ("root", HANDLE),
        ("name", ctypes.POINTER(_UnicodeString)),
        ("attributes", ULONG),
        ("security", LPVOID * 2),
    )


def open_relative(
    directory: int,
    name: str,
    access: int,
    *,
    disposition: int = OPEN,
    options: int = 0,
    share: int = api.SHARE_ALL,
) -> int:
    """Open the entry `name` itself, even a reparse point. An empty name reopens `directory`."""
    encoded_name, handle = _encode_utf16(name), HANDLE()
    name_pointer = ctypes.pointer(
        _UnicodeString(len(encoded_name), len(encoded_name), encoded_name)
    )
    object_attributes = _ObjectAttributes(
        ctypes.sizeof(_ObjectAttributes), directory, name_pointer, _CASE_INSENSITIVE
    )
    access |= READ_ATTRIBUTES | _SYNCHRONIZE
    options |= OPEN_REPARSE_POINT | _SYNCHRONOUS_IO
    arguments = (
        ctypes.byref(handle),
        access,
        ctypes.byref(object_attributes),
        _IoStatusBlock(),
        None,
    )
    api.check_status(_nt_create_file(*arguments, _NORMAL, share, disposition, options, None, 0))
    return handle.value or 0


def iter_names(directory: int) -> Iterator[str]:
    """Yield the names in `directory`. The handle stores the position, so use one per listing."""
    buffer, io_status = ctypes.create_string_buffer(16_384), _IoStatusBlock()
    arguments = (
        directory,
        None,
        None,
        None,
        io_status,
        buffer,
        len(buffer),
        _NAMES,
        False,
        None,
        False,
    )
    while (status := _nt_query_directory(*arguments)) not in _END_OF_LISTING:
        api.check_status(status)
        data, offset, next_offset = buffer.raw, 0, -1
        while next_offset:
            next_offset, _, length = struct.unpack_from("III", data, offset)
            name = data[offset + 12 : offset + 12 + length].decode("utf-16-le", "surrogatepass")
            if name not in (".", ".."):
                yield name
            offset += next_offset


def get_file_type(handle: int) -> FileType:
    return _classify_attributes(_get_attributes(handle))


def get_file_stat(handle: int, device: int) -> FileStat:
    """Return the `FileStat` of an open file or directory.

    The mode is 644 or 755 if the ACL is inherited, and 600 or 700 otherwise. A read-only file lacks
    the owner's write bit.
    """
    buffer = ctypes.create_string_buffer(128)
    status = _nt_query_information(handle, _IoStatusBlock(), buffer, len(buffer), _ALL)
    if status != _BUFFER_OVERFLOW:
        api.check_status(status)  # only the name overflows, and it comes last
    *file_times, flags, allocated_bytes, size, link_count, inode = _ALL_INFORMATION.unpack_from(
        buffer
    )
    creation_time, access_time, write_time, change_time = file_times
    mode = 0o755 if flags & _DIRECTORY else 0o444 if flags & _READ_ONLY else 0o644
    if not has_inherited_dacl(handle):
        mode &= 0o700
    # A copy keeps its original's change time, and FAT has none.
    times = (access_time, write_time, max(change_time or write_time, creation_time))
    atime, mtime, ctime = ((time - _UNIX_EPOCH_TICKS) * 100 for time in times)
    return FileStat(
        _classify_attributes(flags),
        mode,
        0,
        0,
        size,
        allocated_bytes,
        atime,
        mtime,
        ctime,
        device,
        inode,
        link_count,
    )


def has_inherited_dacl(handle: int) -> bool:
    """Return whether the ACL inherits from the parent. Return False if it cannot be read."""
    buffer_size, status = ULONG(512), _BUFFER_TOO_SMALL
    while status == _BUFFER_TOO_SMALL:
        descriptor = ctypes.create_string_buffer(buffer_size.value)
        status = _nt_query_security(
            handle, _DACL, descriptor, buffer_size, ctypes.byref(buffer_size)
        )
    return status >= 0 and not struct.unpack_from("2xH", descriptor)[0] & _DACL_PROTECTED


def get_final_path(handle: int) -> str:
    """Return the path in extended form, with long names in their actual letter case."""
    path = ctypes.create_unicode_buffer(32_768)
    api.check_result(_get_final_path_name(handle, path, len(path), 0))
    return path.value


def set_times(handle: int, atime_ns: int, mtime_ns: int) -> None:
    access_time, write_time = (
        max(1, time // 100 + _UNIX_EPOCH_TICKS) for time in (atime_ns, mtime_ns)
    )
    api.check_status(
        _set_information(handle, _BASIC, _BASIC_INFORMATION.pack(0, access_time, write_time, 0, 0))
    )


def preserve_access_time(handle: int) -> None:
    """Keep reads through `handle` from updating the access time, if the filesystem supports it."""
    # Wine would update the change time, so a read would appear to be an edit.
    if not api.UNDER_WINE:
        _set_information(handle, _BASIC, _BASIC_INFORMATION.pack(0, -1, 0, 0, 0))


def set_read_only(handle: int, read_only: bool) -> None:
    if bool((flags := _get_attributes(handle)) & _READ_ONLY) != read_only:
        flags = (flags & ~_NORMAL) ^ _READ_ONLY or _NORMAL
        api.check_status(
            _set_information(handle, _BASIC, _BASIC_INFORMATION.pack(0, 0, 0, 0, flags))
        )


def delete(handle: int) -> None:
    """Delete the file. A running or mapped file raises a sharing violation, like an open one."""
    status = _set_information(handle, _DISPOSITION_EX, struct.pack("I", _POSIX_DELETE_FLAGS))
    if status in _UNSUPPORTED:
        status = _set_information(handle, _DISPOSITION, b"\1")
    if status == _CANNOT_DELETE and not _get_attributes(handle) & _READ_ONLY:
        raise api.create_os_error(ERROR_SHARING_VIOLATION)
    api.check_status(status)


def rename(handle: int, directory: int, name: str) -> None:
    status = _set_information(
        handle, _RENAME_EX, _pack_destination(_POSIX_RENAME_FLAGS, directory, name)
    )
    if status in _UNSUPPORTED:
        status = _set_information(handle, _RENAME, _pack_destination(True, directory, name))
    api.check_status(status)


def create_hard_link(handle: int, directory: int, name: str) -> None:
    api.check_status(_set_information(handle, _LINK, _pack_destination(False, directory, name)))


def _get_attributes(handle: int) -> int:
    buffer = ctypes.create_string_buffer(_BASIC_INFORMATION.size)
    api.check_status(_nt_query_information(handle, _IoStatusBlock(), buffer, len(buffer), _BASIC))
    return int(_BASIC_INFORMATION.unpack(buffer)[4])


def _classify_attributes(attributes: int) -> FileType:
    if attributes & _REPARSE_POINT:
        return FileType.LINK
    return FileType.DIRECTORY if attributes & _DIRECTORY else FileType.FILE


def _set_information(handle: int, information_class: int, data: bytes) -> int:
    return int(
        _nt_set_information(
            handle,
            _IoStatusBlock(),
            ctypes.create_string_buffer(data),
            len(data),
            information_class,
        )
    )


def _pack_destination(flags: int, directory: int, name: str) -> bytes:
    """Return a FILE_RENAME_INFORMATION, which has the layout of FILE_LINK_INFORMATION too."""
    encoded_name = _encode_utf16(name)
    return struct.pack("IPI", flags, directory, len(encoded_name)) + encoded_name + bytes(4)


def _encode_utf16(name: str) -> bytes:
    return name.encode("utf-16-le", "surrogatepass")
