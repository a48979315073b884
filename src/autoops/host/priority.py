"""Restricts this process to idle CPU time and free memory."""

import sys

if sys.platform == "win32":
    from autoops.host.windows.priority import set_idle_priority
else:
    from autoops.host.linux.priority import set_idle_priority

__all__ = ["set_idle_priority"]
