"""Reads CPU, memory, swap and load, cheaply enough to do so every second."""

import sys

from autoops.host.types.resources import CpuTimes, MemoryUsage

if sys.platform == "win32":
    from autoops.host.windows.resources import ResourceReader
else:
    from autoops.host.linux.resources import ResourceReader

__all__ = ["CpuTimes", "MemoryUsage", "ResourceReader"]
