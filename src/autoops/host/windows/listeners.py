"""Lists listening sockets with the IP Helper API. psutil would also read every connection."""

import ctypes
import socket
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from ctypes.wintypes import BOOL, DWORD, INT, LPVOID, ULONG

import psutil

from autoops.host.types.network import ListeningSocket
from autoops.host.windows import api

assert sys.platform == "win32"

_ERROR_NOT_SUPPORTED, _ERROR_INSUFFICIENT_BUFFER = 50, 122
_TABLE_QUERIES = {
    protocol: (
        api.bind_function("iphlpapi", name, DWORD, LPVOID, LPVOID, BOOL, ULONG, INT, ULONG),
        kind,
    )
    for protocol, name, kind in (
        ("tcp", "GetExtendedTcpTable", 3),  # TCP_TABLE_OWNER_PID_LISTENER
        ("udp", "GetExtendedUdpTable", 1),  # UDP_TABLE_OWNER_PID
    )
}
_ROW_STRUCTS = {  # MIB_*ROW_OWNER_PID: the local address, the local port and the pid
    ("tcp", socket.AF_INET): struct.Struct("=4x4s2s10xI"),
    ("tcp", socket.AF_INET6): struct.Struct("=16s4x2s30xI"),
    ("udp", socket.AF_INET): struct.Struct("=4s2s2xI"),
    ("udp", socket.AF_INET6): struct.Struct("=16s4x2s2xI"),
}


def list_listeners() -> list[ListeningSocket]:
    """Return the listeners. `socket_id` and `owner_id` are both the pid that bound the socket."""
    return [
        listener for protocol, family in _ROW_STRUCTS for listener in _read_table(protocol, family)
    ]


def get_ephemeral_ports() -> range:
    """Return the Windows default. A range that was changed with netsh is not detected."""
    return range(49_152, 65_536)


def find_owner_pids(sockets: Collection[ListeningSocket]) -> dict[ListeningSocket, list[int]]:
    return {listener: [listener.owner_id] if listener.owner_id else [] for listener in sockets}


def get_socket_user(listener: ListeningSocket) -> str:
    with suppress(psutil.Error, OSError):
        return psutil.Process(listener.owner_id).username()
    return "?"


def _read_table(protocol: str, family: socket.AddressFamily) -> Iterator[ListeningSocket]:
    (get_table, table_class), row_struct = _TABLE_QUERIES[protocol], _ROW_STRUCTS[protocol, family]
    size, error_code = DWORD(8192), _ERROR_INSUFFICIENT_BUFFER
    while error_code == _ERROR_INSUFFICIENT_BUFFER:
        table = ctypes.create_string_buffer(size.value)
        error_code = get_table(table, ctypes.byref(size), False, family, table_class, 0)
    if error_code == _ERROR_NOT_SUPPORTED and family == socket.AF_INET6:
        return
    if error_code:
        raise api.create_os_error(error_code)
    (row_count,) = struct.unpack_from("I", table)
    for address, port, pid in row_struct.iter_unpack(
        table.raw[4 : 4 + row_count * row_struct.size]
    ):
        yield ListeningSocket(
            protocol, int.from_bytes(port), socket.inet_ntop(family, address), pid, pid
        )
