"""Finds and measures a service's processes."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from autoops.host.types.services import ProcessUsage
from autoops.model import Evidence

assert sys.platform == "win32"

CAN_DETECT_DELETED_FILES = False


def list_descendants(root_pid: int | None) -> list[psutil.Process]:
    """Return the process `root_pid` and all its descendants."""
    with suppress(psutil.Error):
        if root_pid:
            process = psutil.Process(root_pid)
            return [process, *process.children(recursive=True)]
    return []


def measure_usage(pids: Iterable[int], *, exact: bool = False) -> list[ProcessUsage]:
    """Measure `pids`. Memory is the commit charge, which excludes shared pages and is exact."""
    del exact
    usages = []
    for pid in pids:
        with suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
            times, memory = process.cpu_times(), process.memory_info()
            usages.append(ProcessUsage(pid, process.name(), memory.vms, times.user + times.system))
    return usages


def snapshot_process(pid: int) -> Evidence:
    """Return the state of `pid` as evidence, which a restart would destroy."""
    with suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
        return {
            "pid": pid,
            "name": process.name(),
            "state": process.status(),
            "threads": process.num_threads(),
            "handles": process.num_handles(),
            "memory_bytes": process.memory_info().vms,
        }
    return {"pid": pid, "name": "", "state": "gone"}


def count_switches_if_frozen(pids: Sequence[int]) -> int | None:
    """Return None unless every thread of `pids` is suspended; else their context switch count."""
    with suppress(psutil.Error):
        processes = list(map(psutil.Process, pids))
        if all(process.status() == psutil.STATUS_STOPPED for process in processes):
            return sum(process.num_ctx_switches().voluntary for process in processes)
    return None


def has_deleted_file_open(pid: int, mount: Path | None) -> bool:
    """Return False: Windows has no documented query, and most open files cannot be deleted."""
    del pid, mount
    return False
