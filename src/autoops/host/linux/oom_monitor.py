"""Counts OOM kills cheaply, and reads their details only if there are any."""

import os
import sys
from contextlib import suppress

from autoops.host.linux.kernel_files import KernelFile
from autoops.host.types.system_events import OomKill
lazy from autoops.host.linux import oom_reports

assert sys.platform == "linux"

# The first exists only in a container, where the second would count other containers' kills too.
_COUNTER_FILES = ("/sys/fs/cgroup/memory.events", "/proc/vmstat")
_OOMD_INVOCATION_LINK = "/run/systemd/units/invocation:systemd-oomd.service"


class OomMonitor:
    def __init__(self) -> None:
        self._counter_file: KernelFile | None = None
        for path in _COUNTER_FILES:
            with suppress(OSError):
                self._counter_file = self._counter_file or KernelFile(path)

    def read_kill_count(self) -> int:
        """Return the number of OOM kills by the kernel in this boot; 0 before Linux 4.13."""
        text = self._counter_file.read() if self._counter_file else b""
        return int(text.partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)

    def find_kernel_kills(self, kill_count: int) -> list[OomKill]:
        """Return the last `kill_count` kills, as far as the kernel log can be read."""
        return oom_reports.read_kernel_kills()[-kill_count:]

    def find_oomd_kills(self, since: float) -> list[OomKill]:
        return oom_reports.read_oomd_kills(since) if os.path.lexists(_OOMD_INVOCATION_LINK) else []

    def close(self) -> None:
        if self._counter_file:
            self._counter_file.close()
