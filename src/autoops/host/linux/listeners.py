"""Listening sockets from sock_diag(7).

/proc/net/tcp, which psutil reads, walks every connection and every empty hash bucket: milliseconds
on an idle machine and seconds on a busy one. sock_diag walks only the listeners.
"""

import pwd
import socket
import struct
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from autoops.host.linux import procfs
from autoops.host.types.network import ListeningSocket

assert sys.platform == "linux"

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST_DUMP = 4, 20, 0x301
_NLMSG_ERROR, _NLMSG_DONE = 2, 3
_HEADER = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST = struct.Struct("=BB2xI48x")  # inet_diag_req_v2
_RESPONSE = struct.Struct("=4x2s2x16s28x12xII")  # inet_diag_msg: port, address, uid, inode
# Protocol number and state. An unconnected UDP socket is in the state CLOSE.
_PROTOCOLS = {"tcp": (socket.IPPROTO_TCP, 10), "udp": (socket.IPPROTO_UDP, 7)}
_ADDRESS_BYTES = {socket.AF_INET: 4, socket.AF_INET6: 16}


def list_listeners() -> list[ListeningSocket]:
    listeners: list[ListeningSocket] = []
    for protocol in _PROTOCOLS:
        try:
            listeners += list(_query_sock_diag(protocol))
        except OSError:  # sock_diag needs a module for each protocol, which may be missing
            listeners += _read_proc_tables(protocol)
    return listeners


def get_ephemeral_ports() -> range:
    """Return the ports that the kernel assigns to a socket that binds to port 0."""
    with open("/proc/sys/net/ipv4/ip_local_port_range", "rb", buffering=0) as file:
        first, last = map(int, file.read(64).split())
    return range(first, last + 1)


def find_owner_pids(sockets: Collection[ListeningSocket]) -> dict[ListeningSocket, list[int]]:
    """Return the sorted pids that hold each socket. This scans every visible process."""
    listeners_by_target = {f"socket:[{listener.socket_id}]": listener for listener in sockets}
    pids_by_target: dict[str, set[int]] = defaultdict(set)
    for pid, _, target in procfs.list_descriptors(timeout_s=3.0):
        if target in listeners_by_target:
            pids_by_target[target].add(pid)
    return {
        listener: sorted(pids_by_target[target]) for target, listener in listeners_by_target.items()
    }


def get_socket_user(listener: ListeningSocket) -> str:
    try:
        return pwd.getpwuid(listener.owner_id).pw_name
    except KeyError:
        return str(listener.owner_id)


def _query_sock_diag(protocol: str) -> Iterator[ListeningSocket]:
    protocol_number, state = _PROTOCOLS[protocol]
    header = _HEADER.pack(_HEADER.size + _REQUEST.size, _SOCK_DIAG_BY_FAMILY, _REQUEST_DUMP, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink_socket:
        for family, address_bytes in _ADDRESS_BYTES.items():
            netlink_socket.send(header + _REQUEST.pack(family, protocol_number, 1 << state))
            for message in _receive_messages(netlink_socket):
                port, address, uid, inode = _RESPONSE.unpack_from(message)
                address_text = socket.inet_ntop(family, address[:address_bytes])
                yield ListeningSocket(protocol, int.from_bytes(port), address_text, inode, uid)


def _receive_messages(netlink_socket: socket.socket) -> Iterator[bytes]:
    while True:
        datagram, offset = netlink_socket.recv(32768), 0
        while offset < len(datagram):
            length, message_type, *_ = _HEADER.unpack_from(datagram, offset)
            body = datagram[offset + _HEADER.size : offset + length]
            if message_type in (_NLMSG_ERROR, _NLMSG_DONE):
                if error_number := -int.from_bytes(body[:4], sys.byteorder, signed=True):
                    raise OSError(error_number, "sock_diag request failed")
                return
            yield body
            offset += (length + 3) & ~3


def _read_proc_tables(protocol: str) -> Iterator[ListeningSocket]:
    for family, suffix in ((socket.AF_INET, ""), (socket.AF_INET6, "6")):
        table = Path(f"/proc/net/{protocol}{suffix}")
        if suffix and not table.exists():
            continue
        with table.open() as lines:
            for row in map(str.split, lines):
                if row[3] == f"{_PROTOCOLS[protocol][1]:02X}":
                    address, port = row[1].split(":")
                    words = struct.iter_unpack(">I", bytes.fromhex(address))
                    packed = b"".join(struct.pack("=I", *word) for word in words)
                    address_text = socket.inet_ntop(family, packed)
                    yield ListeningSocket(
                        protocol, int(port, 16), address_text, int(row[9]), int(row[7])
                    )
