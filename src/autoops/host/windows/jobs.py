"""Job Objects, which group a process with all its descendants for listing and termination."""

import ctypes
import struct
import subprocess
import sys
import weakref
from collections.abc import Sequence
from ctypes.wintypes import BOOL, DWORD, HANDLE, INT, LPCWSTR, LPVOID, UINT
from pathlib import Path
from typing import Any, Self

from autoops.host.windows import api, programs

assert sys.platform == "win32"

_PROCESS_IDS, _EXTENDED_LIMITS = 3, 9  # JOBOBJECTINFOCLASS
_LIMIT_JOB_MEMORY, _BREAKAWAY_OK = 0x200, 0x800
_JOB_ALL_ACCESS = 0x1F_001F
_ASSIGN_ACCESS = 0x0001 | 0x0100  # PROCESS_TERMINATE and PROCESS_SET_QUOTA
_START_ACCESS = 0x0040 | 0x0800  # PROCESS_DUP_HANDLE and PROCESS_SUSPEND_RESUME
_CREATE_SUSPENDED = 0x4
_ERROR_FILE_NOT_FOUND, _ERROR_MORE_DATA = 2, 234

_create_job_object = api.bind_function("kernel32", "CreateJobObjectW", HANDLE, LPVOID, LPCWSTR)
_open_job_object = api.bind_function("kernel32", "OpenJobObjectW", HANDLE, DWORD, BOOL, LPCWSTR)
_set_job_information = api.bind_function(
    "kernel32", "SetInformationJobObject", BOOL, HANDLE, INT, LPVOID, DWORD
)
_query_job_information = api.bind_function(
    "kernel32", "QueryInformationJobObject", BOOL, HANDLE, INT, LPVOID, DWORD, LPVOID
)
_assign_process_to_job = api.bind_function(
    "kernel32", "AssignProcessToJobObject", BOOL, HANDLE, HANDLE
)
_terminate_job_object = api.bind_function("kernel32", "TerminateJobObject", BOOL, HANDLE, UINT)
_resume_process = api.bind_function("ntdll", "NtResumeProcess", api.NTSTATUS, HANDLE)


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", DWORD * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (
        ("basic", _BasicLimits),
        ("io", ctypes.c_uint64 * 6),
        ("process_memory", ctypes.c_size_t),
        ("job_memory", ctypes.c_size_t),
        ("peaks", ctypes.c_size_t * 2),
    )


class JobObject:
    """A job handle, which is closed by `close` or by garbage collection."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
        self._finalizer = weakref.finalize(self, api.close_handle, handle)

    @classmethod
    def create(
        cls, name: str | None = None, *, allow_breakaway: bool = False, memory_limit_bytes: int = 0
    ) -> Self:
        """Create a job. With `allow_breakaway`, its processes may start processes outside it.

        That can happen implicitly: a virtual environment's launcher, and Node.js, put their child
        in a nested job whose own children leave every job that allows breakaway.
        """
        job = cls(api.check_result(_create_job_object(None, name), name))
        limits = _ExtendedLimits(job_memory=memory_limit_bytes)
        limits.basic.flags = _BREAKAWAY_OK if allow_breakaway else 0
        limits.basic.flags |= _LIMIT_JOB_MEMORY if memory_limit_bytes else 0
        api.check_result(
            _set_job_information(
                job.handle, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
            )
        )
        return job

    @classmethod
    def open(cls, name: str) -> Self | None:
        """Return None if `name` does not exist. A name lasts only while a handle is open."""
        handle = _open_job_object(_JOB_ALL_ACCESS, False, name)
        if not handle and ctypes.get_last_error() == _ERROR_FILE_NOT_FOUND:
            return None
        return cls(api.check_result(handle, name))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._finalizer()

    def start_process(
        self, command: Sequence[str | Path], *, share_handle: bool = False, **options: Any
    ) -> subprocess.Popen[bytes]:
        """Start a program that is in the job from its first instruction. `options` go to Popen.

        The program gets no window, and does not receive our Ctrl+C. With `share_handle`, it holds a
        handle to the job, so the job keeps its name for as long as the program runs.
        """
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        flags |= _CREATE_SUSPENDED | options.pop("creationflags", 0)
        argv = programs.resolve_command(command, options.get("env"), options.get("cwd"))
        try:
            child = subprocess.Popen(argv, creationflags=flags, **options)
        except OSError as error:
            error.filename = error.filename or argv[0]
            raise
        try:
            self.assign_process(child.pid)
            with api.closing_handle(api.open_process(child.pid, _START_ACCESS)) as process:
                if share_handle:
                    api.duplicate_handle(api.CURRENT_PROCESS, self.handle, process)
                api.check_status(_resume_process(process))
        except BaseException:
            with child:
                child.kill()
            raise
        return child

    def assign_process(self, pid: int) -> None:
        """Add `pid` to the job. Its existing children stay outside."""
        with api.closing_handle(api.open_process(pid, _ASSIGN_ACCESS)) as process:
            api.check_result(_assign_process_to_job(self.handle, process))

    def list_pids(self) -> list[int]:
        capacity = 256
        while True:
            buffer = ctypes.create_string_buffer(struct.calcsize(f"II{capacity}N"))
            succeeded = _query_job_information(self.handle, _PROCESS_IDS, buffer, len(buffer), None)
            if succeeded or ctypes.get_last_error() != _ERROR_MORE_DATA:
                api.check_result(succeeded)
                _, pid_count = struct.unpack_from("II", buffer)
                return list(struct.unpack_from(f"{pid_count}N", buffer, 8))
            capacity *= 4

    def terminate(self, exit_code: int = 1) -> None:
        api.check_result(_terminate_job_object(self.handle, exit_code))
