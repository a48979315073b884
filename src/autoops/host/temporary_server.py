"""The directory and network isolation of a temporary server."""

import sys

if sys.platform == "win32":
    from autoops.host.windows import temporary_server as native
else:
    from autoops.host.linux import temporary_server as native

create_directory = native.create_directory
"""Yield a private directory, and the unprivileged account that owns it (None for the current user).

Its parent belongs to the current user. Both are removed afterwards, even if the caller is killed.
"""
remove_directories = native.remove_directories
"""Remove the directories with a prefix that a power loss or a kill of all processes left."""
isolate_thread = native.isolate_thread
"""Disconnect the calling thread and its future children from the network, if that is permitted."""
