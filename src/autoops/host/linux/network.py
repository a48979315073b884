"""Links and routes from /proc/net, and name servers from resolv.conf."""

import errno
import fcntl
import os
import re
import socket
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from autoops.host.linux.kernel_files import KernelFile
from autoops.host.types.network import NetworkLink

assert sys.platform == "linux"

# Loopback, and the short-lived links of containers, virtual machines and PPP sessions.
_TRANSIENT_LINK_NAME = re.compile(
    rb"lo$|veth|docker|br-|virbr|vnet|tap|tun|macvtap|cali|cni|flannel|cilium|lxc|lxd|incus|podman"
    rb"|kube-|ifb|fwbr|fwpr|fwln|vif|v[beyz]-|azv|eni|gke|vmnet|vboxnet|ppp"
)
_SIOCGIFFLAGS = 0x8913
_IFREQ = struct.Struct("16sH22x")
_UP_AND_RUNNING = 0x1 | 0x40
_RTF_REJECT = 0x200
_MAX_ROUTE_COUNT = 20_000
_NAMESERVER = re.compile(rb"^nameserver[ \t]+[\dA-Fa-f:]", re.MULTILINE)


class NetworkInterfaces:
    def __init__(self) -> None:
        self._counters_file = KernelFile("/proc/net/dev")
        self._routes_file = KernelFile("/proc/net/route")
        # SIOCGIFFLAGS works on a socket of any type.
        self._ioctl_socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._is_hardware_by_name: dict[str, bool] = {}

    def read_links(self) -> dict[str, NetworkLink]:
        """Return the links by name, except loopback and transient links."""
        links = dict(self._iter_links())
        self._is_hardware_by_name = {name: link.is_hardware for name, link in links.items()}
        return links

    def has_default_route(self) -> bool:
        # IPv4 routes are listed by address, so the default comes first however many there are.
        if has_ipv4_default_route(self._routes_file.read_head(1024)):
            return True
        with suppress(FileNotFoundError), open("/proc/net/ipv6_route", "rb") as routes:
            return has_ipv6_default_route(islice(routes, _MAX_ROUTE_COUNT))
        return False

    def has_name_server(self) -> bool:
        with suppress(FileNotFoundError), open("/etc/resolv.conf", "rb", buffering=0) as file:
            return bool(_NAMESERVER.search(file.read(65536)))
        return False

    def close(self) -> None:
        self._counters_file.close()
        self._routes_file.close()
        self._ioctl_socket.close()

    def _iter_links(self) -> Iterator[tuple[str, NetworkLink]]:
        for encoded_name, counters in parse_counters(self._counters_file.read()):
            try:
                ifreq = fcntl.ioctl(self._ioctl_socket, _SIOCGIFFLAGS, _IFREQ.pack(encoded_name, 0))
            except OSError as error:
                if error.errno != errno.ENODEV:
                    raise
                continue
            is_up = _IFREQ.unpack(ifreq)[1] & _UP_AND_RUNNING == _UP_AND_RUNNING
            name = os.fsdecode(encoded_name)
            if (is_hardware := self._is_hardware_by_name.get(name)) is None:
                is_hardware = os.path.exists(f"/sys/class/net/{name}/device")
            yield name, NetworkLink(is_up, is_hardware, *counters)


def parse_counters(table: bytes) -> Iterator[tuple[bytes, tuple[int, int, int, int]]]:
    """Yield each permanent link's name, with its received bytes, sent bytes, packets and errors."""
    for line in table.splitlines()[2:]:
        name, _, columns = line.lstrip().partition(b":")
        if not _TRANSIENT_LINK_NAME.match(name):
            counts = [*map(int, columns.split())]
            yield name, (counts[0], counts[8], counts[1] + counts[9], counts[2] + counts[10])


def has_ipv4_default_route(table: bytes) -> bool:
    """Search the text of /proc/net/route, which may be truncated at any byte."""
    rows = map(bytes.split, table.splitlines()[1:])
    return any(row[7:8] == [b"00000000"] and not int(row[3], 16) & _RTF_REJECT for row in rows)


def has_ipv6_default_route(lines: Iterable[bytes]) -> bool:
    rows = map(bytes.split, lines)
    return any(row[1] == b"00" and not int(row[8], 16) & _RTF_REJECT for row in rows)
