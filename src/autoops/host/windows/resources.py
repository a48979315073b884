"""Readings from kernel32. psutil's swap needs performance counters, which are often broken."""

import ctypes
import os
import struct
import sys
from ctypes.wintypes import BOOL, LPVOID

from autoops.host.types.resources import CpuTimes, MemoryUsage
from autoops.host.windows import api

assert sys.platform == "win32"

# MEMORYSTATUSEX: its own length, then the total and the free of memory and of the commit limit.
_MEMORY_STATUS = struct.Struct("I4x4Q24x")

_get_system_times = api.bind_function("kernel32", "GetSystemTimes", BOOL, LPVOID, LPVOID, LPVOID)
_get_memory_status = api.bind_function("kernel32", "GlobalMemoryStatusEx", BOOL, LPVOID)


class ResourceReader:
    def __init__(self) -> None:
        self.core_count = os.cpu_count() or 1

    def read_cpu_times(self) -> CpuTimes:
        idle, kernel, user = times = [ctypes.c_uint64() for _ in range(3)]
        api.check_result(_get_system_times(*map(ctypes.byref, times)))
        total = kernel.value + user.value  # the kernel's time includes the idle time
        return CpuTimes((total - idle.value) / 1e7, total / 1e7)

    def read_load_average(self) -> float | None:
        """Return None: Windows has no load average."""
        return None

    def read_memory_and_swap(self) -> tuple[MemoryUsage, MemoryUsage]:
        """Return memory and swap. Swap is the commit charge beyond physical memory.

        When swap is full, allocations fail.
        """
        status = ctypes.create_string_buffer(
            _MEMORY_STATUS.pack(_MEMORY_STATUS.size, 0, 0, 0, 0), _MEMORY_STATUS.size
        )
        api.check_result(_get_memory_status(status))
        _, total, available, commit_limit, uncommitted = _MEMORY_STATUS.unpack(status)
        page_file_bytes = max(0, commit_limit - total)
        swap = MemoryUsage(max(0, page_file_bytes - uncommitted), page_file_bytes)
        return MemoryUsage(total - available, total), swap

    def close(self) -> None:
        pass
