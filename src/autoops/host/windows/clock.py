"""The boot id, and an uptime that includes sleep and ignores changes of the wall clock."""

import ctypes
import struct
import sys
import zlib
from ctypes.wintypes import LPVOID
from functools import cache

from autoops.host.windows import api

assert sys.platform == "win32"

_SYSTEM_TIME_OF_DAY = 3
_TIME_OF_DAY = struct.Struct("q24xq8x")  # BootTime and BootTimeBias

_query_interrupt_time = api.bind_function("kernelbase", "QueryInterruptTimePrecise", None, LPVOID)
_query_awake_time = api.bind_function("kernel32", "QueryUnbiasedInterruptTime", None, LPVOID)


@cache
def get_boot_id() -> str:
    """Return a hash of the boot time minus its bias. Setting the clock shifts both equally."""
    buffer = ctypes.create_string_buffer(_TIME_OF_DAY.size)
    api.check_status(api.query_system_information(_SYSTEM_TIME_OF_DAY, buffer, len(buffer), None))
    boot_time, bias = _TIME_OF_DAY.unpack(buffer)
    return f"{zlib.crc32(str(boot_time - bias).encode()):08x}"


def get_uptime_s() -> float:
    ticks = ctypes.c_uint64()
    _query_interrupt_time(ctypes.byref(ticks))
    return ticks.value / 1e7


def get_suspended_s() -> float:
    ticks = ctypes.c_uint64()
    _query_awake_time(ctypes.byref(ticks))
    return max(0.0, round(get_uptime_s() - ticks.value / 1e7, 1))
