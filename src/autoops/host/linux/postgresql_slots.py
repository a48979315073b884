"""Detects a local PostgreSQL server that has only reserved connection slots left.

The server reports that state only after authentication. So the backend processes are counted in
/proc, and the limits are read from the server's command line and configuration files.
"""

import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from autoops.host.linux import procfs
from autoops.host.linux.local_servers import LocalServer, find_local_server

assert sys.platform == "linux"

_DEFAULT_LIMITS = {
    "max_connections": "100",
    "superuser_reserved_connections": "3",
    "reserved_connections": "0",
}
_SETTING = re.compile(r"^[ \t]*(\w+)[ \t=]+(?:'([^'\n]*)'|([^\s#]+))", re.MULTILINE)
_OPTION = re.compile(r"\0(?:-c\0?|--)([\w-]+)=([^\0]*)")
# The process title of a backend: "postgres: [CLUSTER: ]USER DATABASE HOST(PORT) ACTIVITY".
_CLIENT_ADDRESS = re.compile(rb" (?:\[local\]|\S+\((\d+)\))(?: |\0|$)")
_MAX_INCLUDE_DEPTH = 10
_MAX_FILE_BYTES = 1_000_000


def check_connection_slots(stream: socket.socket) -> str:
    """Return the problem of the server that `stream` is connected to, or an empty string.

    The result is also empty for a remote server, and for one that this user may not inspect.
    """
    with suppress(OSError, ValueError):
        if server := find_local_server(stream, ("postgres", "postmaster")):
            unreserved_limit, max_connections = _read_limits(server)
            client_count = _count_clients(server.pid, unreserved_limit, stream.getsockname()[1])
            # A count above max_connections shows that the server runs with another value.
            if unreserved_limit <= client_count <= max_connections:
                return (
                    f"too many clients: {client_count} of {max_connections} connections"
                    " (max_connections) are in use, and the remaining slots are reserved"
                )
    return ""


@lru_cache(maxsize=16)
def _read_limits(server: LocalServer) -> tuple[int, int]:
    """Return the limits without and with reserved slots. They change only at a restart."""
    settings = _DEFAULT_LIMITS | _read_settings(server.pid, server.command_line)
    max_connections, *reserved_counts = (int(settings[name]) for name in _DEFAULT_LIMITS)
    return max_connections - sum(reserved_counts), max_connections


def _read_settings(pid: int, command_line: str) -> dict[str, str]:
    options = {name.replace("-", "_"): value for name, value in _OPTION.findall(command_line)}
    if match := re.search(r"\0-N\0?(\d+)", command_line):
        options["max_connections"] = match[1]
    root, data_directory = Path(f"/proc/{pid}/root"), Path(os.readlink(f"/proc/{pid}/cwd"))
    match = re.search(r"\0-D\0?(/[^\0]*)", command_line)
    directory = Path(match[1]) if match else data_directory
    main_file = directory / options.get("config_file", "postgresql.conf")
    if not (settings := dict(_parse_file(root, main_file))):
        raise ValueError(f"{main_file} is missing or empty")
    return settings | dict(_parse_file(root, data_directory / "postgresql.auto.conf")) | options


def _parse_file(root: Path, path: Path, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield the settings in order. `path` is absolute in the server's mount namespace, `root`."""
    file = root / path.relative_to("/")
    if depth > _MAX_INCLUDE_DEPTH or not file.is_file():
        return
    with file.open(errors="replace") as stream:
        text = stream.read(_MAX_FILE_BYTES)
    for name, quoted, unquoted in _SETTING.findall(text):
        value = quoted or unquoted
        match name.lower():
            case "include" | "include_if_exists":
                yield from _parse_file(root, path.parent / value, depth + 1)
            case "include_dir":
                directory = path.parent / value
                for included in sorted((root / directory.relative_to("/")).glob("[!.]*.conf")):
                    yield from _parse_file(root, directory / included.name, depth + 1)
            case setting:
                yield setting, value


def _count_clients(server_pid: int, limit: int, probe_port: int) -> int:
    """Return 0 without reading any process title if there are fewer than `limit` processes."""
    pids = procfs.read_file(server_pid, f"task/{server_pid}/children").split()
    client_count = 0
    for pid in pids if len(pids) >= limit else ():
        with suppress(OSError):
            title = procfs.read_file(int(pid), "cmdline")
            if (match := _CLIENT_ADDRESS.search(title)) and b": walsender " not in title:
                client_count += int(match[1] or 0) != probe_port
    return client_count
