"""Reads the files of a process in /proc, as proc_pid(5) describes them.

A function that takes one `pid` raises `OSError` if the process has exited or access is denied.
"""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

assert sys.platform == "linux"

TICKS_PER_S = os.sysconf("SC_CLK_TCK")


class ProcessStat(NamedTuple):
    name: bytes
    state: bytes
    cpu_ticks: int
    reaped_cpu_ticks: int
    """The CPU time of the children that the process has waited for."""
    start_ticks: int


class DescriptorInfo(NamedTuple):
    flags: int
    mount_id: bytes


def list_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def read_file(pid: int, file_name: str) -> bytes:
    with open(f"/proc/{pid}/{file_name}", "rb", buffering=0) as file:
        return file.read()


def read_stat(pid: int) -> ProcessStat:
    # The name may contain any character, including spaces and parentheses.
    prefix, _, suffix = read_file(pid, "stat").rpartition(b")")
    if not (fields := suffix.split()):
        raise ProcessLookupError(pid)
    cpu_ticks, reaped_cpu_ticks = sum(map(int, fields[11:13])), sum(map(int, fields[13:15]))
    return ProcessStat(
        prefix.partition(b"(")[2], fields[0], cpu_ticks, reaped_cpu_ticks, int(fields[19])
    )


def read_fdinfo(pid: int, descriptor: str) -> DescriptorInfo:
    tokens = read_file(pid, f"fdinfo/{descriptor}").split()
    return DescriptorInfo(
        int(tokens[tokens.index(b"flags:") + 1], 8), tokens[tokens.index(b"mnt_id:") + 1]
    )


def list_descriptors(
    timeout_s: float, pids: Iterable[int] | None = None
) -> Iterator[tuple[int, str, str]]:
    """Yield the pid, number and target of each open descriptor, until `timeout_s` has passed."""
    deadline = time.monotonic() + timeout_s
    # Highest pid first: a new process is more likely to be the cause of a problem.
    for pid in sorted(list_pids() if pids is None else pids, reverse=True):
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
            for entry in entries:
                if time.monotonic() > deadline:
                    return
                with suppress(OSError):
                    yield pid, entry.name, os.readlink(entry.path)
