"""Links, routes and name servers from the IP Helper API."""

import ctypes
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterator
from ctypes.wintypes import DWORD, LPVOID, ULONG, USHORT
from typing import Any

from autoops.host.types.network import NetworkLink
from autoops.host.windows import api

assert sys.platform == "win32"

# MIB_IF_ROW2: index, alias, flags, status; then bytes, two packet counts and errors, in and out.
_INTERFACE_ROW = struct.Struct("=8xI16x514s610xB3xI48x" + "3Q8xQ32x" * 2)
_ROUTE_ROW = struct.Struct("=8xI28xB63x")  # MIB_IPFORWARD_ROW2: interface, length of the prefix
_HARDWARE, _FILTER = 0x1, 0x2
_UP, _NOT_PRESENT = 1, 6  # IF_OPER_STATUS
_ONLY_NAME_SERVERS = 0x1 | 0x2 | 0x4 | 0x20  # GAA_FLAG_SKIP_*
_ERROR_BUFFER_OVERFLOW, _ERROR_NO_DATA = 111, 232
# Windows lists addresses with this prefix if no name server is configured.
_PLACEHOLDER_SERVER_PREFIX = bytes.fromhex("fec000000000ffff")
_NAME_SERVER_CACHE_TTL_S = 30.0  # the query takes milliseconds

_get_interface_table = api.bind_function("iphlpapi", "GetIfTable2", DWORD, LPVOID)
_get_route_table = api.bind_function("iphlpapi", "GetIpForwardTable2", DWORD, USHORT, LPVOID)
_free_mib_table = api.bind_function("iphlpapi", "FreeMibTable", None, LPVOID)
_get_adapter_addresses = api.bind_function(
    "iphlpapi", "GetAdaptersAddresses", ULONG, ULONG, ULONG, LPVOID, LPVOID, LPVOID
)


class _DnsServerAddress(ctypes.Structure):
    _fields_ = (
        ("head", ctypes.c_uint64),
        ("next", LPVOID),
        ("address", LPVOID),
        ("length", ctypes.c_int),
    )


class _AdapterAddresses(ctypes.Structure):
    """The start of IP_ADAPTER_ADDRESSES."""

    _fields_ = (
        ("size", ULONG),
        ("index", DWORD),
        ("next", LPVOID),
        ("name_and_addresses", LPVOID * 4),
        ("servers", LPVOID),
    )


class NetworkInterfaces:
    def __init__(self) -> None:
        self._up_indexes: set[int] | None = None
        self._name_server_expires_at = 0.0

    def read_links(self) -> dict[str, NetworkLink]:
        """Return the hardware links by name. Virtual links are transient, and are omitted."""
        links, self._up_indexes = {}, set()
        for index, alias, flags, status, *counts in _read_rows(
            _INTERFACE_ROW, _get_interface_table
        ):
            if status == _UP:
                self._up_indexes.add(index)
            if flags & (_HARDWARE | _FILTER) == _HARDWARE and status != _NOT_PRESENT:
                name = alias.decode("utf-16-le", "replace").partition("\0")[0]
                packet_count, error_count = sum(counts[1:3] + counts[5:7]), counts[3] + counts[7]
                links[name] = NetworkLink(
                    status == _UP, True, counts[0], counts[4], packet_count, error_count
                )
        return links

    def has_default_route(self) -> bool:
        """Return whether a link that is up has a default route. Unplugged links keep routes."""
        if self._up_indexes is None:
            self.read_links()
        routes = _read_rows(_ROUTE_ROW, _get_route_table, socket.AF_UNSPEC)
        return any(
            not prefix_length and index in (self._up_indexes or ())
            for index, prefix_length in routes
        )

    def has_name_server(self) -> bool:
        if time.monotonic() < self._name_server_expires_at:
            return True
        if has_server := any(
            address[8:16] != _PLACEHOLDER_SERVER_PREFIX for address in _list_name_servers()
        ):
            self._name_server_expires_at = time.monotonic() + _NAME_SERVER_CACHE_TTL_S
        return has_server

    def close(self) -> None:
        pass


def _read_rows(
    row_struct: struct.Struct, get_table: Callable[..., int], *arguments: int
) -> list[tuple[Any, ...]]:
    table = LPVOID()
    if error_code := get_table(*arguments, ctypes.byref(table)):
        raise api.create_os_error(error_code)
    try:
        start = table.value or 0
        size = ULONG.from_address(start).value * row_struct.size
        return list(row_struct.iter_unpack(ctypes.string_at(start + 8, size)))
    finally:
        _free_mib_table(table)


def _list_name_servers() -> Iterator[bytes]:
    """Yield the socket address of each name server."""
    size, error_code = ULONG(16_384), _ERROR_BUFFER_OVERFLOW
    while error_code == _ERROR_BUFFER_OVERFLOW:
        buffer = ctypes.create_string_buffer(size.value)
        error_code = _get_adapter_addresses(
            socket.AF_UNSPEC, _ONLY_NAME_SERVERS, None, buffer, ctypes.byref(size)
        )
    if error_code == _ERROR_NO_DATA:
        return
    if error_code:
        raise api.create_os_error(error_code)
    for adapter in _walk_linked_list(_AdapterAddresses, ctypes.addressof(buffer)):
        for server in _walk_linked_list(_DnsServerAddress, adapter.servers):
            yield ctypes.string_at(server.address, server.length)


def _walk_linked_list(
    node_type: type[ctypes.Structure], address: int | None
) -> Iterator[ctypes.Structure]:
    while address:
        yield (node := node_type.from_address(address))
        address = node.next
