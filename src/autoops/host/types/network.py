"""Network links and listening sockets."""

import msgspec

from autoops.model import FrozenStruct


class NetworkLink(FrozenStruct, frozen=True):
    is_up: bool = msgspec.field(name="up")
    is_hardware: bool = msgspec.field(name="hardware")
    """The link has a device, so its traffic is not also counted on another link."""
    received_bytes: int
    sent_bytes: int
    packet_count: int = msgspec.field(name="packets")
    error_count: int = msgspec.field(name="errors")
    """Corrupt or failed packets. Dropped packets are excluded: a healthy link drops some."""


class ListeningSocket(FrozenStruct, frozen=True):
    protocol: str
    """`tcp` or `udp`."""
    port: int
    address: str
    socket_id: int = msgspec.field(name="handle")
    """Distinguishes this socket from a later one on the same port."""
    owner_id: int = msgspec.field(name="owner")
    """The input for `get_socket_user`: a uid on Linux, and a pid on Windows."""
