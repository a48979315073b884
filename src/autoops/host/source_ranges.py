"""Tells a firewall that admits an allow-list from one that admits a large part of the internet.

The rules are simulated for a sample of public source addresses. Nothing is sent to or from them.
"""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple

LARGE_SOURCE_COUNT = 16
"""This many probe sources represent a /4, a sixteenth of all addresses."""


class ProbeSource(NamedTuple):
    """An arbitrary host that represents its /8."""

    address: str = ""


PROBE_SOURCES = {
    "IPv4": {octet: ProbeSource(f"{octet}.201.53.7") for octet in range(224)},
    "IPv6": {octet: ProbeSource(f"{octet:x}c9:3507::1") for octet in range(0x20, 0x40)},
}
"""One address in each /8 of the unicast space, by address family and first byte."""


def find_probe_sources(networks: Iterable[str]) -> frozenset[ProbeSource]:
    """Return the probe sources in `networks`. An invalid network contains none."""
    found: set[ProbeSource] = set()
    for network in networks:
        with suppress(ValueError):
            first, last, bit_count = _parse_network(network)
            sources, shift = PROBE_SOURCES["IPv4" if bit_count == 32 else "IPv6"], bit_count - 8
            found.update(
                source
                for octet in range(first >> shift, (last >> shift) + 1)
                if (source := sources.get(octet))
                and first <= int(ip_address(source.address)) <= last
            )
    return frozenset(found)


def is_in_network(address: str, network: str) -> bool:
    """Return whether `address` is in `network`. An invalid `address` is only in a /0 network."""
    with suppress(ValueError):
        parsed_address = ip_address(address)
        first, last, bit_count = _parse_network(network)
        return parsed_address.max_prefixlen == bit_count and first <= int(parsed_address) <= last
    return network.endswith("/0")


def _parse_network(network: str) -> tuple[int, int, int]:
    """Return the first address, last address and address width of a prefix or `FIRST-LAST`."""
    parts = [ip_network(part, strict=False) for part in network.split("-")]
    return int(parts[0].network_address), int(parts[-1].broadcast_address), parts[0].max_prefixlen
