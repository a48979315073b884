"""Finds and measures a service's processes, from /proc and the cgroup tree."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from autoops.host import mounts
from autoops.host.linux import processes, procfs
from autoops.host.types.services import ProcessUsage
from autoops.model import Evidence

assert sys.platform == "linux"

CAN_DETECT_DELETED_FILES = True

_CGROUP_ROOTS = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd")
# Memory that cannot be reclaimed. RSS counts shared pages in full, and PSS divides them.
_RSS_KEYS = ("RssAnon", "RssShmem", "VmSwap")
_PSS_KEYS = ("Pss_Anon", "Pss_Shmem", "SwapPss")


def list_cgroup_pids(cgroup: str) -> list[int]:
    """Return the processes in `cgroup` and in its descendants."""
    return [
        int(pid)
        for root in (_CGROUP_ROOTS if cgroup else ())
        for directory, _, _ in os.walk(root + cgroup)
        for pid in _read_text(f"{directory}/cgroup.procs").split()
        if pid != "0"  # a process in another PID namespace
    ]


def list_descendants(*root_pids: int | None) -> list[int]:
    """Return `root_pids` and all their descendants."""
    pids = [pid for pid in root_pids if pid]
    visited = set(pids)
    for pid in pids:
        for task in _list_directory(f"/proc/{pid}/task"):
            children = (
                set(map(int, _read_text(f"/proc/{pid}/task/{task}/children").split())) - visited
            )
            pids += children
            visited |= children
    return pids


def get_cgroup(pid: int | str) -> str:
    """Return the cgroup of `pid` in the hierarchy that systemd manages."""
    cgroups = dict(
        line.split(":", 2)[1:] for line in _read_text(f"/proc/{pid}/cgroup").splitlines()
    )
    # A container may inherit the v1 hierarchy without using it.
    v1_cgroup = cgroups.get("name=systemd", "/")
    return v1_cgroup if v1_cgroup != "/" else cgroups.get("", "")


def get_service_units(pid: int | str) -> set[str]:
    return {name for name in get_cgroup(pid).split("/") if name.endswith(".service")}


def measure_usage(pids: Iterable[int], *, exact: bool = False) -> list[ProcessUsage]:
    """Measure `pids`.

    Shared memory counts in full for each unless `exact`, which is much slower.
    """
    usages = []
    for pid in pids:
        with suppress(OSError):
            process_stat = procfs.read_stat(pid)
            pss_kilobytes = _sum_kilobytes(pid, "smaps_rollup", *_PSS_KEYS) if exact else 0
            kilobytes = pss_kilobytes or _sum_kilobytes(pid, "status", *_RSS_KEYS)
            cpu_s = (process_stat.cpu_ticks + process_stat.reaped_cpu_ticks) / procfs.TICKS_PER_S
            usages.append(
                ProcessUsage(
                    pid, process_stat.name.decode(errors="replace"), kilobytes * 1024, cpu_s
                )
            )
    return usages


def snapshot_process(pid: int) -> Evidence:
    """Return the state of `pid` as evidence, which a restart would destroy."""
    status = _read_fields(pid, "status")
    return {
        "pid": pid,
        "name": status.get("Name", ""),
        "state": status.get("State", "gone"),
        "waiting_in": _read_text(f"/proc/{pid}/wchan").removeprefix("0"),
        "threads": int(status.get("Threads", 0)),
        "open_files": len(_list_directory(f"/proc/{pid}/fd")),
        "memory_bytes": _sum_kilobytes(pid, "status", *_RSS_KEYS) * 1024,
    }


def count_switches_if_frozen(pids: Sequence[int]) -> int | None:
    """Return None unless a signal or the cgroup freezer, not a debugger, has stopped all `pids`.

    The result is their number of context switches, which stays the same until one of them runs.
    """
    try:
        if not all(
            procfs.read_stat(pid).state == b"T" or _is_in_frozen_cgroup(pid) for pid in pids
        ):
            return None
    except OSError:
        return None
    return sum(int(_read_fields(pid, "status").get("voluntary_ctxt_switches", 0)) for pid in pids)


def _is_in_frozen_cgroup(pid: int) -> bool:
    """Detect `systemctl freeze`, which leaves the state of the process unchanged."""
    cgroup = _read_text(f"/proc/{pid}/cgroup").rpartition("0::")[2].rstrip("\n")
    return any("frozen 1" in _read_text(f"{root}{cgroup}/cgroup.events") for root in _CGROUP_ROOTS)


def has_deleted_file_open(pid: int, mount: Path | None) -> bool:
    """Return whether `pid` has a non-empty deleted file open, on `mount` if that is given."""
    filesystem = mounts.find_mount(mount, mounts.list_mounts()) if mount else None
    files = processes.list_open_files(filesystem, deleted_only=True, pids=[pid])
    return any(file.size_bytes for file in files)


def _sum_kilobytes(pid: int, file_name: str, *keys: str) -> int:
    fields = _read_fields(pid, file_name)
    return sum(int(fields[key].split()[0]) for key in keys if key in fields)


def _read_fields(pid: int, file_name: str) -> dict[str, str]:
    rows = (line.partition(":") for line in _read_text(f"/proc/{pid}/{file_name}").split("\n"))
    return {key: value.strip() for key, _, value in rows}


def _read_text(path: str) -> str:
    """Return the text of `path`, or "" if it cannot be read, as after the process has exited."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _list_directory(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []
