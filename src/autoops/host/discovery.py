"""Finds services, logs and connections for the initial configuration. It sends no packets."""

import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil

from autoops.host.types.discovery import Endpoint, RunningService, ServerConfig
from autoops.model import FrozenStruct

if sys.platform == "win32":
    from autoops.host.windows import discovery
else:
    from autoops.host.linux import discovery

__all__ = ["Endpoint", "RunningService", "ServerConfig"]

EXAMPLE_PATHS = discovery.EXAMPLE_PATHS
list_services = discovery.list_services
find_error_logs = discovery.find_error_logs
read_server_config = discovery.read_server_config
list_unix_listeners = discovery.list_unix_listeners
list_unix_connections = discovery.list_unix_connections


class TcpConnection(FrozenStruct, frozen=True):
    pid: int | None
    """None if the connection is closed."""
    local_port: int
    remote_port: int
    is_local: bool
    """Both ends are on this machine."""


def list_tcp_connections() -> set[TcpConnection]:
    """Return the TCP connections, including those closed within about the last minute."""
    return {
        TcpConnection(
            connection.pid or None,
            connection.laddr.port,
            connection.raddr.port,
            connection.raddr.ip == connection.laddr.ip or connection.raddr.ip.startswith("127."),
        )
        for connection in psutil.net_connections("tcp")
        if connection.laddr and connection.raddr
    }


def read_launch_text(pids: Iterable[int]) -> str:
    """Return the arguments and environments of `pids`. They contain secrets: never store them."""
    lines: list[str] = []
    for pid in pids:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            lines += process.cmdline()
            lines += process.environ().values()
    return "\n".join(lines)


def list_mapped_files(pids: Iterable[int]) -> set[str]:
    paths: set[str] = set()
    for pid in pids:
        with suppress(psutil.Error, OSError):
            paths.update(mapping.path for mapping in psutil.Process(pid).memory_maps())
    return paths
