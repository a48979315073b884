"""Reads the firewall rules that the system enforces. It never changes them.

`read_state` returns None if no firewall tool is installed, and raises `HostError` without access.
"""

import sys

if sys.platform == "win32":
    from autoops.host.windows.firewall import read_state as read_state
else:
    from autoops.host.linux.firewall import read_state as read_state
