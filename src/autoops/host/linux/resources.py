"""Readings from /proc and the memory cgroup.

psutil parses each of these files in full, at several times the cost, and supports neither cgroups
nor ZFS.
"""

import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from autoops.host.linux.kernel_files import KernelFile
from autoops.host.linux.procfs import TICKS_PER_S
from autoops.host.types.resources import CpuTimes, MemoryUsage

assert sys.platform == "linux"

_LIMIT_REFRESH_INTERVAL_S = 60.0


class _CgroupLayout(NamedTuple):
    directory: str
    limit_file: str
    usage_file: str
    reclaimable_keys: tuple[bytes, ...]


_CGROUP_V1 = _CgroupLayout(
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    (b"total_active_file", b"total_inactive_file"),
)
_CGROUP_V2 = _CgroupLayout(
    "sys/fs/cgroup",
    "memory.max",
    "memory.current",
    (b"active_file", b"inactive_file", b"slab_reclaimable"),
)


class _MemoryLimit(NamedTuple):
    limit_bytes: int
    cgroup: PurePath
    directory: Path
    layout: _CgroupLayout


class ResourceReader:
    """Reads CPU, load and memory figures from /proc and /sys below `root`."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._files: dict[str, KernelFile] = {}
        self._limit: _MemoryLimit | None = None
        self._has_zfs = False
        self._refresh_due_at = 0.0
        self.core_count = os.cpu_count() or 1

    def read_cpu_times(self) -> CpuTimes:
        # The guest columns that follow these are already part of user and nice.
        ticks = [int(field) for field in self._read_prefix("proc/stat", 256).split(None, 9)[1:9]]
        total, idle, iowait = sum(ticks), ticks[3], ticks[4]
        return CpuTimes((total - idle - iowait) / TICKS_PER_S, total / TICKS_PER_S)

    def read_load_average(self) -> float | None:
        """Return the one-minute load average."""
        return float(self._read_prefix("proc/loadavg").split(None, 1)[0])

    def read_memory_and_swap(self) -> tuple[MemoryUsage, MemoryUsage]:
        meminfo = self._read_prefix("proc/meminfo")
        total, available, swap, swap_free, swap_cached = (
            1024 * _parse_value(meminfo, key)
            for key in (b"MemTotal:", b"MemAvailable:", b"SwapTotal:", b"SwapFree:", b"SwapCached:")
        )
        if time.monotonic() >= self._refresh_due_at:
            self._refresh_limits()
        if self._limit and self._limit.limit_bytes < total:
            memory = _read_cgroup_memory(self._limit)
        else:
            memory = MemoryUsage(
                max(0, total - available - self._read_reclaimable_arc_bytes()), total
            )
        return memory, MemoryUsage(max(0, swap - swap_free - swap_cached), swap)

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _read_prefix(self, name: str, size: int = 4096) -> bytes:
        if name not in self._files:
            self._files[name] = KernelFile(self._root / name)
        return self._files[name].read_head(size)

    def _refresh_limits(self) -> None:
        self._refresh_due_at = time.monotonic() + _LIMIT_REFRESH_INTERVAL_S
        self._limit = min(
            _read_memory_limits(self._root), key=lambda limit: limit.limit_bytes, default=None
        )
        self._has_zfs = (self._root / "proc/spl/kstat/zfs/arcstats").exists()
        self.core_count = os.cpu_count() or 1

    def _read_reclaimable_arc_bytes(self) -> int:
        """Return the ZFS cache above `c_min`.

        It is reclaimable, but the kernel counts it as used.
        """
        if not self._has_zfs:
            return 0
        arcstats = (self._root / "proc/spl/kstat/zfs/arcstats").read_bytes()
        values = dict(re.findall(rb"^(size|c_min) +\d+ +(\d+)", arcstats, re.MULTILINE))
        return max(0, int(values[b"size"]) - int(values[b"c_min"]))


def _read_memory_limits(root: Path) -> list[_MemoryLimit]:
    """Return the limits of this process's cgroup and of its ancestors, outermost first."""
    try:
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).split("\n")
    except FileNotFoundError:
        return []
    cgroups = {
        controller: PurePath(cgroup)
        for _, controllers, cgroup in (line.split(":", 2) for line in lines if line)
        for controller in controllers.split(",")
    }
    layout, own_cgroup = (
        (_CGROUP_V1, cgroups["memory"]) if "memory" in cgroups else (_CGROUP_V2, cgroups.get(""))
    )
    # With "..", the cgroup is outside the cgroup namespace, and so outside the mounted tree.
    if not own_cgroup or ".." in own_cgroup.parts:
        return []
    limits = []
    for cgroup in reversed((own_cgroup, *own_cgroup.parents)):
        if cgroup.match("autoops*.service"):  # a limit on autoops itself is not a limit of the host
            break
        # In a container, the top directory is the container's and deeper ones may be missing.
        directory = root / layout.directory / cgroup.relative_to("/")
        with suppress(OSError, ValueError):  # the file contains `max` if there is no limit
            limit_bytes = int((directory / layout.limit_file).read_bytes())
            limits.append(_MemoryLimit(limit_bytes, cgroup, directory, layout))
    return limits


def _read_cgroup_memory(limit: _MemoryLimit) -> MemoryUsage:
    usage_bytes = int((limit.directory / limit.layout.usage_file).read_bytes())
    stat = b"\n" + (limit.directory / "memory.stat").read_bytes()
    keys = (b"\n%b " % key for key in limit.layout.reclaimable_keys)
    reclaimable_bytes = sum(_parse_value(stat, key) for key in keys if key in stat)
    return MemoryUsage(
        max(0, usage_bytes - reclaimable_bytes), limit.limit_bytes, f"cgroup {limit.cgroup}"
    )


def _parse_value(table: bytes, key: bytes) -> int:
    start = table.index(key) + len(key)
    return int(table[start : start + 32].split(None, 1)[0])
