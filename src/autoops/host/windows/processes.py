"""Reads per-process data, including open files from the system's handle table.

psutil's `open_files` reads that whole table once for each process, and does not identify writers.
"""

import ctypes
import msvcrt
import os
import stat
import struct
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from ctypes.wintypes import ULONG

import psutil

from autoops.host.types.mounts import Mount, OpenFile
from autoops.host.windows import api, handles, links, lsass

assert sys.platform == "win32"

_EXTENDED_HANDLES = 64  # SYSTEM_INFORMATION_CLASS
_TABLE_HEADER = struct.Struct("NN")
# object, pid, handle, access, trace, type, flags, reserved
_HANDLE_ENTRY = struct.Struct("PNNIHHII")
_LENGTH_MISMATCH = api.NTSTATUS(0xC000_0004).value
_PROCESS_DUP_HANDLE = 0x40


def list_open_files(
    mount: Mount, *, deleted_only: bool = False, timeout_s: float = 10.0
) -> Iterator[OpenFile]:
    """Return each handle of a regular file that is open for writing on the volume of `mount`.

    A query on a handle blocks while its owner has a call pending, so the scan runs in a thread.
    """
    files: list[OpenFile] = []
    timeout_event = threading.Event()

    def scan_handles() -> None:
        with suppress(OSError):
            device = os.stat(mount.path).st_dev
            for pid, file_handles in _list_writable_handles().items():
                with suppress(psutil.Error, OSError):
                    files.extend(_list_process_files(pid, file_handles, device, timeout_event))

    thread = threading.Thread(target=scan_handles, name="open-files", daemon=True)
    thread.start()
    thread.join(timeout_s)
    timeout_event.set()
    return (file for file in list(files) if file.is_deleted or not deleted_only)


def get_command_line(pid: int) -> list[str]:
    """Return the arguments of `pid`, or [] if they cannot be read."""
    with suppress(psutil.Error, OSError):
        return lsass.open_unless_lsass(pid).cmdline()
    return []


def get_swapped_bytes(pid: int) -> int:
    """Return the private committed bytes of `pid` that are not resident. Pass on `psutil.Error`."""
    memory = psutil.Process(pid).memory_info()
    return max(0, memory.private - memory.rss)


def _list_writable_handles() -> dict[int, list[int]]:
    """Return the writable file handles by pid.

    The type index of files differs between Windows releases, so it is read from a sample handle.
    """
    with api.closing_handle(
        api.open_path(sys.executable, handles.READ_ATTRIBUTES)
    ) as sample_handle:
        table = _read_handle_table()
    sample_key = (os.getpid(), sample_handle)
    file_type_index = next(
        (entry[5] for entry in _HANDLE_ENTRY.iter_unpack(table) if entry[1:3] == sample_key), None
    )
    handles_by_pid = defaultdict(list)
    for _, pid, handle, access, _, type_index, _, _ in _HANDLE_ENTRY.iter_unpack(table):
        if type_index == file_type_index and access & (handles.WRITE_DATA | handles.APPEND_DATA):
            handles_by_pid[pid].append(handle)
    return handles_by_pid


def _read_handle_table() -> memoryview:
    required_size, status = ULONG(1 << 20), _LENGTH_MISMATCH
    while status == _LENGTH_MISMATCH:
        table = ctypes.create_string_buffer(required_size.value * 5 // 4)  # the table may grow
        status = api.query_system_information(
            _EXTENDED_HANDLES, table, len(table), ctypes.byref(required_size)
        )
    api.check_status(status)
    entry_count, _ = _TABLE_HEADER.unpack_from(table)
    return memoryview(table).cast("B")[_TABLE_HEADER.size :][: entry_count * _HANDLE_ENTRY.size]


def _list_process_files(
    pid: int, file_handles: list[int], device: int, timeout_event: threading.Event
) -> Iterator[OpenFile]:
    process_name = lsass.open_unless_lsass(pid).name()
    with api.closing_handle(api.open_process(pid, _PROCESS_DUP_HANDLE)) as process:
        for remote_handle in file_handles:
            if timeout_event.is_set():
                return
            with suppress(OSError):
                local_handle = api.duplicate_handle(process, remote_handle, api.CURRENT_PROCESS)
                if file := _inspect_handle(local_handle, pid, process_name, device):
                    yield file


def _inspect_handle(handle: int, pid: int, process_name: str, device: int) -> OpenFile | None:
    """Return the file if it is a regular file on `device`. Always close `handle`."""
    try:
        descriptor = msvcrt.open_osfhandle(handle, os.O_NOINHERIT)
    except OSError:
        api.close_handle(handle)
        raise
    try:
        file_stat = os.fstat(descriptor)
        if not stat.S_ISREG(file_stat.st_mode) or file_stat.st_dev != device:
            return None
        return OpenFile(
            path=links.strip_extended_prefix(handles.get_final_path(handle)),
            size_bytes=handles.get_file_stat(handle, device).allocated_bytes,
            pid=pid,
            process_name=process_name,
            inode=file_stat.st_ino,
            is_deleted=file_stat.st_nlink == 0,
            is_writing=True,
        )
    finally:
        os.close(descriptor)
