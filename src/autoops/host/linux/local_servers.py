"""Finds the process on this machine that a TCP connection leads to."""

import os
import socket
import sys
from contextlib import suppress
from functools import lru_cache

from autoops.host.linux import listeners, procfs
from autoops.host.types.network import ListeningSocket
from autoops.model import FrozenStruct

assert sys.platform == "linux"


class LocalServer(FrozenStruct, frozen=True):
    listener: ListeningSocket
    """Differs after each restart of the server, so a result can be cached by it."""
    pid: int
    command_line: str
    """The arguments, separated by NUL."""


def find_local_server(stream: socket.socket, programs: tuple[str, ...]) -> LocalServer | None:
    """Return None for a remote server, a proxy, or a process that this user may not inspect."""
    with suppress(OSError):
        address, port = stream.getpeername()[:2]
        if address == stream.getsockname()[0] or address.startswith("127."):
            for listener in listeners.list_listeners():
                is_bound = listener.address in (address, "::", "0.0.0.0")
                if is_bound and (listener.protocol, listener.port) == ("tcp", port):
                    return _find_socket_owner(listener, programs)
    return None


@lru_cache(maxsize=32)
def _find_socket_owner(listener: ListeningSocket, programs: tuple[str, ...]) -> LocalServer | None:
    """Scan only the descriptors of `programs`: a full scan could exceed the probe timeout."""
    target = f"socket:[{listener.socket_id}]"
    for pid in procfs.list_pids():
        with suppress(OSError):
            is_candidate = os.fsdecode(procfs.read_stat(pid).name) in programs
            if is_candidate and any(
                target in descriptor_entry
                for descriptor_entry in procfs.list_descriptors(1.0, [pid])
            ):
                return LocalServer(listener, pid, os.fsdecode(procfs.read_file(pid, "cmdline")))
    return None
