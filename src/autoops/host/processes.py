"""Finds the processes that use the most CPU time, memory and swap, or that wait for a disk.

The `list_*` functions scan every process, so do not call them in a routine check run. They omit
processes that exit during the scan, and processes that this user may not inspect.
"""

import heapq
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

lazy import psutil

from autoops.host.types.mounts import OpenFile as OpenFile
from autoops.model import FrozenStruct

if sys.platform == "win32":
    from autoops.host.windows import processes as native
else:
    from autoops.host.linux import processes as native

list_open_files = native.list_open_files
get_command_line = native.get_command_line
"""The arguments may contain secrets: never store or show them."""


class ProcessSummary(FrozenStruct, frozen=True):
    pid: int
    name: str
    user: str

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


def get_summary(pid: int) -> ProcessSummary | None:
    """Return None if `pid` does not exist. A field that this user may not read is `?`."""
    with suppress(psutil.Error, OSError):
        fields = psutil.Process(pid).as_dict(["name", "username"], ad_value="?")
        return ProcessSummary(pid, fields["name"], fields["username"])
    return None


def list_top_cpu(limit: int = 5, *, interval_s: float = 0.3) -> list[tuple[ProcessSummary, float]]:
    """Sample for `interval_s`, and return the busiest processes with their percentage of a core."""
    started_at, before = time.monotonic(), _measure_processes(_get_cpu_time_s)
    time.sleep(interval_s)
    elapsed_s, after = time.monotonic() - started_at, _measure_processes(_get_cpu_time_s)
    percentages = {
        pid: 100 * (cpu_s - before.get(pid, 0)) / elapsed_s for pid, cpu_s in after.items()
    }
    percentages.pop(0, None)  # Windows attributes idle time to pid 0
    return _select_top(percentages, limit)


def list_top_memory(limit: int = 5) -> list[tuple[ProcessSummary, float]]:
    """Return the largest processes with their resident bytes."""
    return _select_top(_measure_processes(lambda process: process.memory_info().rss), limit)


def list_top_swap(limit: int = 5) -> list[tuple[ProcessSummary, float]]:
    """Return the processes that use the most swap, with their swapped-out bytes."""
    swapped_bytes = _measure_processes(lambda process: native.get_swapped_bytes(process.pid))
    return _select_top(swapped_bytes, limit)


def list_blocked(limit: int = 5) -> list[ProcessSummary]:
    """Return processes in uninterruptible sleep, which add to the load but use no CPU time."""
    if sys.platform == "win32":  # Windows has no such state, and `status()` is slow there
        return []
    disk_waits = _measure_processes(lambda process: process.status() == psutil.STATUS_DISK_SLEEP)
    return [process for process, _ in _select_top(disk_waits, limit)]


def _get_cpu_time_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def _measure_processes(get_value: Callable[[psutil.Process], float]) -> dict[int, float]:
    values_by_pid = {}
    for pid in psutil.pids():  # `process_iter` would keep every process object in a cache
        with suppress(psutil.Error, OSError):
            values_by_pid[pid] = get_value(psutil.Process(pid))
    return values_by_pid


def _select_top(
    values_by_pid: Mapping[int, float], limit: int
) -> list[tuple[ProcessSummary, float]]:
    largest = heapq.nlargest(limit, values_by_pid.items(), key=lambda item: item[1])
    return [
        (process, value) for pid, value in largest if value > 0 and (process := get_summary(pid))
    ]
