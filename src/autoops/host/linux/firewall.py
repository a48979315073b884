"""Reads the kernel's netfilter rules.

ufw and firewalld only write such rules, and can report "active" when no rule is loaded.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from socket import AF_INET, AF_INET6

import psutil

from autoops.errors import HostError
from autoops.host import commands
from autoops.host.linux import iptables, nftables
from autoops.host.linux.netfilter import (
    POLICIES_BY_STRICTNESS,
    PROBE_PORT_PAIRS,
    UNASSIGNED_PORT,
    NetfilterTable,
    PolicyResult,
    ProbePacket,
    combine_policy_results,
)
from autoops.host.source_ranges import LARGE_SOURCE_COUNT, PROBE_SOURCES, ProbeSource
from autoops.host.types.firewall import FirewallState, InboundPolicy

_PROGRAM_PREFIXES = {"IPv4": "ip", "IPv6": "ip6"}
_ADDRESS_FAMILIES = {"IPv4": AF_INET, "IPv6": AF_INET6}
_PROC_NET = Path("/proc/net")
_PERMISSION_MESSAGE = "only root may read the firewall's rules"


def read_state() -> FirewallState | None:
    if not any(
        map(_find_program, ("nft", "iptables-save", "iptables-legacy-save", "iptables-nft-save"))
    ):
        return None
    return build_state(list(_read_tables()), list(_build_probe_packets()))


def build_state(tables: list[NetfilterTable], packets: list[ProbePacket]) -> FirewallState:
    """Evaluate `packets`. An address family is `DENY` only if all its packets are dropped."""
    outcomes_by_family: dict[str, list[PolicyResult]] = {}
    for packet in packets:
        outcomes_by_family.setdefault(packet.family, []).extend(
            _evaluate_sources(tables, packet, ports)
            for ports in ((UNASSIGNED_PORT,), *PROBE_PORT_PAIRS)
        )
    inbound = {
        family: max((result.policy for result in values), key=POLICIES_BY_STRICTNESS.index)
        for family, values in outcomes_by_family.items()
    }
    unknown_rules = {
        result.unknown_rule
        for family, values in outcomes_by_family.items()
        for result in values
        if result.policy is inbound[family] is InboundPolicy.UNKNOWN
    }
    lines_by_table = [
        (table, list(table.format_lines()))
        for table in sorted(tables, key=lambda netfilter_table: netfilter_table.name)
    ]
    managers = sorted({_detect_manager(table) for table, values in lines_by_table if values})
    return FirewallState(
        tuple(managers),
        inbound,
        tuple(line for _, values in lines_by_table for line in values),
        tuple(sorted(unknown_rules)),
        tuple(sorted({entry for table in tables for entry in table.list_forwarded_ports()})),
    )


def _evaluate_sources(
    tables: list[NetfilterTable], packet: ProbePacket, ports: Iterable[int]
) -> PolicyResult:
    """Return the least strict result that a large part of the internet gets for all `ports`."""
    groups = [group for table in tables for group in table.source_groups if group]
    # To save time, sources that no rule tells apart are evaluated once.
    equivalent_sources: dict[tuple[bool, ...], list[ProbeSource]] = {}
    for source in PROBE_SOURCES[packet.family].values():
        equivalent_sources.setdefault(tuple(source in group for group in groups), []).append(source)
    results = []
    for sources in equivalent_sources.values():
        result = combine_policy_results(
            table.evaluate(replace(packet, port=port, source=sources[0]))
            for table in tables
            for port in ports
        )
        results += [result] * len(sources)
    results.sort(key=lambda result: POLICIES_BY_STRICTNESS.index(result.policy))
    return results[-LARGE_SOURCE_COUNT]


def _detect_manager(table: NetfilterTable) -> str:
    if any(chain.startswith(("ufw-", "ufw6-")) and rules for chain, rules in table.chains.items()):
        return "ufw"
    if table.name.endswith(" firewalld") or "INPUT_ZONES" in table.chains:
        return "firewalld"
    return "nftables" if table.name.startswith("nft ") else "iptables"


def _read_tables() -> Iterator[NetfilterTable]:
    nft_tables = {}
    if nft := _find_program("nft"):
        json_output = _run_program(nft, "--json", "list", "ruleset")
        nft_tables = nftables.parse_tables(
            json_output, _run_program(nft, "--stateless", "--handle", "list", "ruleset")
        )
    for family, prefix in _PROGRAM_PREFIXES.items():
        if program := _find_program(f"{prefix}tables-nft-save"):
            for name, table in _read_iptables(program, family).items():
                # nft lists these tables too, but cannot show what iptables's extensions match.
                nft_table = nft_tables.get(f"{prefix} {name}")
                if nft_table is None or {
                    *nft_table.input_policies,
                    *nft_table.prerouting_chains,
                } <= {"INPUT", "PREROUTING"}:
                    nft_tables.pop(f"{prefix} {name}", None)
                    yield table
        yield from _read_legacy_tables(family, prefix)
    yield from nft_tables.values()


def _read_legacy_tables(family: str, prefix: str) -> Iterator[NetfilterTable]:
    """Yield the legacy iptables tables. Run no program if there are none: it would load modules."""
    names_file = _PROC_NET / f"{prefix}_tables_names"
    if not names_file.exists():
        return
    if not os.access(names_file, os.R_OK):
        raise HostError(_PERMISSION_MESSAGE)
    if names_file.read_text():
        program = _find_program(f"{prefix}tables-legacy-save") or _find_program(
            f"{prefix}tables-save"
        )
        if not program:
            raise HostError("the kernel has iptables rules; install iptables to read them")
        yield from _read_iptables(program, family).values()


def _read_iptables(program: Path, family: str) -> dict[str, NetfilterTable]:
    output, ipsets = _run_program(program), {}
    if "--match-set" in output and (ipset := _find_program("ipset")):
        ipsets = iptables.parse_ipsets(_run_program(ipset, "save"))
    return iptables.parse_tables(output, family, ipsets)


def _build_probe_packets() -> Iterator[ProbePacket]:
    interfaces_by_family = {
        "IPv4": {row[0] for row in _read_proc_rows("route") if row[7:8] == ["00000000"]},
        "IPv6": {row[-1] for row in _read_proc_rows("ipv6_route") if row[1] == "00"} - {"lo"},
    }
    if all(row[-1] == "lo" for row in _read_proc_rows("if_inet6")):
        del interfaces_by_family["IPv6"]
    addresses_by_interface = psutil.net_if_addrs()
    for family, interfaces in interfaces_by_family.items():
        for interface in interfaces or interfaces_by_family["IPv4"] or {""}:
            addresses = [
                entry.address
                for entry in addresses_by_interface.get(interface, ())
                if entry.family == _ADDRESS_FAMILIES[family]
                and not entry.address.startswith("fe80:")
            ]
            yield from (ProbePacket(family, interface, address) for address in addresses or [""])


def _read_proc_rows(name: str) -> list[list[str]]:
    path = _PROC_NET / name
    text = path.read_text(errors="replace") if path.exists() else ""
    return [line.split() for line in text.splitlines()]


def _find_program(program: str) -> Path | None:
    directories = commands.build_base_environment()["PATH"].split(os.pathsep)
    return next(
        (path for directory in directories if (path := Path(directory, program)).exists()), None
    )


def _run_program(program: Path, *arguments: str) -> str:
    result = commands.run([program, *arguments], timeout_s=20)
    if result.exit_code == 0:
        return result.stdout
    if any(phrase in result.stderr for phrase in ("not permitted", "Permission denied")):
        raise HostError(_PERMISSION_MESSAGE)
    raise HostError(f"{program.name} failed: {result.error_summary}")
