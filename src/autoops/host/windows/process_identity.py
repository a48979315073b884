"""Reads the creation time of a process, which a clock step does not change."""

import sys

import psutil

assert sys.platform == "win32"


def get_start_ticks(pid: int) -> int | None:
    try:
        return round(psutil.Process(pid).create_time() * 1e6)
    except psutil.NoSuchProcess:
        return None


def can_list_all_processes() -> bool:
    """Every user may list every process, with its creation time."""
    return True
