"""Reboots and OOM kills, as the system has recorded them."""

import sys

if sys.platform == "win32":
    from autoops.host.windows.system_events import OomMonitor, find_last_shutdown
else:
    from autoops.host.linux.oom_monitor import OomMonitor
    lazy from autoops.host.linux.boot_history import find_last_shutdown

__all__ = ["OomMonitor", "find_last_shutdown"]
