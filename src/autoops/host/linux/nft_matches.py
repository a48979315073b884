"""Evaluates the conditions of `nft --json` rules for a packet. None means unsupported."""

import operator
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any

from autoops.host.linux.netfilter import SOURCE_PORT, ProbePacket, evaluate_all
from autoops.host.source_ranges import ProbeSource, find_probe_sources, is_in_network

type NamedSets = dict[str, list[Any]]
"""The elements of each named set, by `@name`."""

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TCP_FLAGS = ("fin", "syn", "rst", "psh", "ack", "urg", "ecn", "cwr")
_NUMBERS_BY_NAME = {name: 1 << bit for bit, name in enumerate(_TCP_FLAGS)} | {"tcp": 6}
_OTHER_HEADERS = {
    *("ip", "ip6", "udp", "udplite", "icmp", "icmpv6", "igmp", "sctp", "dccp", "esp", "ah")
}
_UNCONDITIONAL_STATEMENTS = {"counter", "log", "mangle", "notrack", "continue", "last", "ct helper"}
_UNMATCHED_VALUE = "a value that no rule names"
_ABSENT_HEADER = "a header that the packet lacks"


def evaluate_condition(statement: Any, packet: ProbePacket, sets: NamedSets) -> bool | None:
    """Return whether the rule continues past `statement` for `packet`."""
    match statement:
        case {"match": {"op": op, "left": left, "right": right}}:
            return evaluate_comparison(get_packet_value(left, packet), op, right, sets)
        # Treat `packet` as the first packet, which exceeds no rate limit or quota.
        case {"limit": dict(limit)} | {"quota": dict(limit)} | {"ct count": dict(limit)}:
            return not limit.get("inv")
        case {"meter": dict(update)} | {"set": dict(update)}:
            nested_statements = list_elements(update.get("stmt", []), sets)
            return evaluate_all(
                evaluate_condition(nested, packet, sets) for nested in nested_statements
            )
        case {"xt": {"type": "target"}} | {"xt": {"name": "comment"}}:
            return True
    return True if _UNCONDITIONAL_STATEMENTS.issuperset(statement) else None


def evaluate_comparison(value: Any, op: str, expression: Any, sets: NamedSets) -> bool | None:
    if value is None or value == _ABSENT_HEADER:
        return None if value is None else False
    if op in _ORDERINGS:
        are_numbers = isinstance(value, int) and isinstance(expression, int)
        return _ORDERINGS[op](value, expression) if are_numbers else None
    is_bitmask = isinstance(value, int) and (mask := _parse_number(expression)) is not None
    if is_bitmask and op in ("in", "!"):
        return bool(value & mask) == (op == "in")
    elements = [mask] if is_bitmask else list_elements(expression, sets)
    is_member = _evaluate_any(_matches_element(value, element) for element in elements)
    if is_member is None or op not in ("==", "in", "!=", "!"):
        return None
    return is_member == (op in ("==", "in"))


def get_packet_value(expression: Any, packet: ProbePacket) -> Any:
    ip_header = "ip" if packet.family == "IPv4" else "ip6"
    match expression:
        case {"meta": {"key": key}}:
            return {
                "iif": packet.interface,
                "iifname": packet.interface,
                "l4proto": _NUMBERS_BY_NAME["tcp"],
                "nfproto": packet.family.lower(),
                "protocol": ip_header,
                "pkttype": "host",
                "iiftype": "ether",
                "ipsec": "missing",
            }.get(key)
        case {"ct": {"key": key}}:
            return {"state": "new", "direction": "original", "status": "", "helper": ""}.get(key)
        case {"fib": {"result": "type", "flags": flags}}:
            return "local" if "daddr" in flags else "unicast"
        case {"payload": {"protocol": "tcp" | "th", "field": field}}:
            return {
                "dport": packet.port,
                "sport": SOURCE_PORT,
                "flags": _NUMBERS_BY_NAME["syn"],
            }.get(field)
        case {"payload": {"protocol": "ether", "field": "saddr"}}:
            return _UNMATCHED_VALUE
        case {"payload": {"protocol": header, "field": field}} if header == ip_header:
            addresses = {"saddr": packet.source, "daddr": packet.address or _UNMATCHED_VALUE}
            return (
                _NUMBERS_BY_NAME["tcp"]
                if field in ("protocol", "nexthdr")
                else addresses.get(field)
            )
        case {"payload": {"protocol": header}} if header in _OTHER_HEADERS:
            return _ABSENT_HEADER
        case {"&": [left, right]}:
            value, mask = get_packet_value(left, packet), _parse_number(right)
            if isinstance(value, int) and mask is not None:
                return value & mask
            return value if value in (_ABSENT_HEADER, _UNMATCHED_VALUE, packet.source) else None
        case {"concat": list(parts)}:
            values = [get_packet_value(part, packet) for part in parts]
            return _ABSENT_HEADER if _ABSENT_HEADER in values else values
    return None


def list_elements(expression: Any, sets: NamedSets) -> list[Any]:
    match expression:
        case str(name) if name.startswith("@"):
            return sets.get(name, [])
        case {"set": list(elements)} | list(elements):
            return elements
        case {"set": element}:
            return [element]
    return [expression]


def list_source_groups(expression: Any) -> Iterator[frozenset[ProbeSource]]:
    """Yield the probe sources in each address range or address set of `expression`."""
    match expression:
        case {"set": list(elements)} if all(networks := list(map(_parse_network, elements))):
            yield find_probe_sources(networks)
        case _ if network := _parse_network(expression):
            yield find_probe_sources([network])
        case dict() | list():
            for child in expression.values() if isinstance(expression, dict) else expression:
                yield from list_source_groups(child)


def _parse_network(element: Any) -> str:
    """Return `element` as text if it may be an address, a prefix or a range, and otherwise ""."""
    match element:
        case {"elem": {"val": inner}}:
            return _parse_network(inner)
        case {"prefix": {"addr": address, "len": length}}:
            return f"{address}/{length}"
        case {"range": [str(low), str(high)]}:
            return f"{low}-{high}"
    return element if isinstance(element, str) else ""


def _matches_element(value: Any, element: Any) -> bool | None:
    if value is None:
        return None
    match element:
        case {"elem": {"val": inner}}:
            return _matches_element(value, inner)
        case {"concat": list(parts)} if isinstance(value, list):
            return evaluate_all(map(_matches_element, value, parts, strict=False))
        case {"prefix": _} | {"range": [str(), str()]}:
            address = value.address if isinstance(value, ProbeSource) else str(value)
            return is_in_network(address, _parse_network(element))
        case {"range": [int(low), int(high)]} if isinstance(value, int):
            return low <= value <= high
        case bool():  # `exists` or `missing`
            return element is (value != "missing")
        case _ if isinstance(value, int):
            return value == _parse_number(element)
        case str(pattern):
            return fnmatchcase(str(value), pattern)
        case int():
            return False
    return None


def _parse_number(expression: Any) -> int | None:
    """Parse a number, a protocol name or a combination of TCP flags."""
    match expression:
        case int():
            return expression
        case str(name):
            return _NUMBERS_BY_NAME.get(name)
        case {"|": list(parts)} | list(parts):
            numbers = [number for part in parts if (number := _parse_number(part)) is not None]
            return reduce(operator.or_, numbers, 0) if len(numbers) == len(parts) else None
    return None


def _evaluate_any(results: Iterable[bool | None]) -> bool | None:
    distinct = set(results)
    return True if True in distinct else None if None in distinct else False
