"""Starts and stops the programs of `command` services, which outlive autoops."""

import sys

from autoops.host.types.daemons import DaemonRecord, LaunchSpec

if sys.platform == "win32":
    from autoops.host.windows import daemons as native
else:
    from autoops.host.linux import daemons as native

spawn = native.spawn
find_daemon = native.find_daemon
list_pids = native.list_pids
get_exit_reason = native.get_exit_reason
stop = native.stop
ProcessExitWatcher = native.ProcessExitWatcher

__all__ = [
    "DaemonRecord",
    "LaunchSpec",
    "ProcessExitWatcher",
    "find_daemon",
    "get_exit_reason",
    "list_pids",
    "spawn",
    "stop",
]
