"""Reads pending updates from the system's cache. It installs nothing and uses no network.

`read_update_status` returns None without a supported package manager, and raises `HostError` if the
query fails.
"""

import sys

if sys.platform == "win32":
    from autoops.host.windows.updates import read_update_status as read_update_status
else:
    from autoops.host.linux.updates import read_update_status as read_update_status
