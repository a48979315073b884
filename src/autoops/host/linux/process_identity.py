"""Reads the start time of a process from /proc."""

import os
import sys

from autoops.host.linux import procfs

assert sys.platform == "linux"


def get_start_ticks(pid: int) -> int | None:
    try:
        stat = procfs.read_stat(pid)
    except FileNotFoundError, ProcessLookupError:
        return None
    return None if stat.state in (b"Z", b"X") else stat.start_ticks


def can_list_all_processes() -> bool:
    """Return False if /proc is mounted with `hidepid`."""
    return os.path.exists("/proc/1/stat")
