"""Lists the work that the machine's schedulers start."""

import sys

if sys.platform == "win32":
    from autoops.host.windows.scheduled_entries import list_scheduled_entries
else:
    from autoops.host.linux.scheduled_entries import list_scheduled_entries

__all__ = ["list_scheduled_entries"]
