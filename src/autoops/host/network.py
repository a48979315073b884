"""Reads links, the default route, name servers and listening ports. It sends no packets."""

import sys

from autoops.host.types.network import ListeningSocket, NetworkLink

if sys.platform == "win32":
    from autoops.host.windows.listeners import (
        find_owner_pids,
        get_ephemeral_ports,
        get_socket_user,
        list_listeners,
    )
    from autoops.host.windows.network import NetworkInterfaces
else:
    from autoops.host.linux.listeners import (
        find_owner_pids,
        get_ephemeral_ports,
        get_socket_user,
        list_listeners,
    )
    from autoops.host.linux.network import NetworkInterfaces

__all__ = [
    "ListeningSocket",
    "NetworkInterfaces",
    "NetworkLink",
    "find_owner_pids",
    "get_ephemeral_ports",
    "get_socket_user",
    "list_listeners",
]
