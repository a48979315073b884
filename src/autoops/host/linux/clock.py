"""The boot id, and an uptime that includes suspend and ignores changes of the wall clock."""

import sys
import time
from functools import cache
from pathlib import Path

assert sys.platform == "linux"


@cache
def get_boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]


def get_uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def get_suspended_s() -> float:
    suspended_s = get_uptime_s() - time.clock_gettime(time.CLOCK_MONOTONIC)
    return max(0.0, round(suspended_s, 1))
