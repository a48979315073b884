"""Sends notifications to the system log, the service manager and the desktop."""

import sys

if sys.platform == "win32":
    from autoops.host.windows.local_notify import (
        notify_desktop,
        notify_supervisor,
        write_system_log,
    )
else:
    from autoops.host.linux.local_notify import notify_desktop, notify_supervisor, write_system_log

__all__ = ["notify_desktop", "notify_supervisor", "write_system_log"]
