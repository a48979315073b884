"""Parses the output of `iptables-save` and `ipset save`."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from autoops.host.linux.netfilter import (
    DELEGATING_TARGETS,
    SOURCE_PORT,
    NetfilterRule,
    NetfilterTable,
    ProbePacket,
    RuleVerdict,
    evaluate_all,
    format_forwarding,
)
from autoops.host.source_ranges import ProbeSource, find_probe_sources, is_in_network

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\S+')
_VERDICTS = {"ACCEPT": "accept", "DROP": "drop", "REJECT": "drop", "RETURN": "return"}
# The probe packet is the first from its address, so it is within every limit and in no list.
_NEVER_MATCHING_OPTIONS = {
    *("-f", "--mac-source", "--rcheck", "--update", "--remove"),
    *("--hashlimit-above", "--connlimit-above"),
}
_ALWAYS_MATCHING_OPTIONS = (
    *("--comment", "--syn", "--limit", "--hashlimit", "--connlimit", "--dir"),
    *("--set", "--name", "--mask", "--rsource", "--rdest"),  # of the module `recent`
)
"""Prefixes of options."""
_PACKET_PROPERTIES = {
    "--state": "NEW",
    "--ctstate": "NEW",
    "--ctdir": "ORIGINAL",
    "--dst-type": "LOCAL",
    "--src-type": "UNICAST",
    "--pkt-type": "unicast",
    "--pol": "none",
}
_OPTIONLESS_MODULES = ("socket", "rpfilter", "time")

type Ipsets = dict[str, frozenset[ProbeSource]]
"""The probe sources in each ipset, by name."""


class _Condition(NamedTuple):
    option: str
    values: list[str]
    is_negated: bool = False
    sources: frozenset[ProbeSource] | None = None
    """For a condition on the source address, the probe sources that it names."""


def parse_ipsets(output: str) -> Ipsets:
    """Parse `ipset save`. An entry that also names a port or an interface contains no source."""
    members: dict[str, list[str]] = {}
    exceptions: dict[str, list[str]] = {}
    for line in output.splitlines():
        match line.split():
            case ["create", name, *_]:
                members[name], exceptions[name] = [], []
            case ["add", name, entry, *options] if "/" in entry or entry in members:
                (exceptions if "nomatch" in options else members)[name].append(entry)
    ipsets = {
        name: find_probe_sources(entries) - find_probe_sources(exceptions[name])
        for name, entries in members.items()
    }
    return {  # the entries of a `list:set` are the names of other sets
        name: ipsets[name].union(*(ipsets[entry] for entry in entries if entry in ipsets))
        for name, entries in members.items()
    }


def parse_tables(output: str, family: str, ipsets: Ipsets) -> dict[str, NetfilterTable]:
    tables: dict[str, NetfilterTable] = {}
    table = NetfilterTable("", ())
    for line in output.splitlines():
        match _TOKEN.findall(line):
            case [name] if name.startswith("*"):
                program = "iptables" if family == "IPv4" else "ip6tables"
                table = tables[name[1:]] = NetfilterTable(f"{program} {name[1:]}", (family,))
            case [name, policy, *_] if name.startswith(":"):
                table.chains[name[1:]] = []
                if name == ":INPUT":
                    table.input_policies["INPUT"] = policy.lower()
                elif name == ":PREROUTING":
                    table.prerouting_chains.add("PREROUTING")
            case ["-A", chain, *tokens]:
                table.chains.setdefault(chain, []).append(_parse_rule(tokens, table, ipsets))
    return tables


def _parse_rule(tokens: list[str], table: NetfilterTable, ipsets: Ipsets) -> NetfilterRule:
    target_index = next(
        (index for index, token in enumerate(tokens[:-1]) if token in ("-j", "-g")), len(tokens)
    )
    conditions = list(_parse_conditions(tokens[:target_index], ipsets))
    table.source_groups.update(condition.sources for condition in conditions if condition.sources)
    verdict = None
    match tokens[target_index:]:
        case [_, target, *_] if target in _VERDICTS:
            verdict = RuleVerdict(_VERDICTS[target])
        case [_, target, *_] if target in DELEGATING_TARGETS:
            verdict = RuleVerdict("accept")
            # An unsupported condition, so the result is unknown.
            conditions.append(_Condition(target, []))
        case [jump_option, target, *_] if target in table.chains:
            verdict = RuleVerdict("goto" if jump_option == "-g" else "jump", target)
    host_prefix_length = "/32" if "IPv4" in table.families else "/128"
    has_single_source = any(
        option == "-s" and "".join(values).endswith(host_prefix_length) and not is_negated
        for option, values, is_negated, _ in conditions
    )
    return NetfilterRule(
        " ".join(tokens),
        partial(_evaluate_rule, conditions, verdict),
        target_chains=(verdict.chain,) if verdict and verdict.chain else (),
        is_ban=has_single_source and verdict == RuleVerdict("drop"),
        forwarded_ports=tuple(_list_forwarded_ports(conditions, tokens[target_index:])),
    )


def _parse_conditions(tokens: list[str], ipsets: Ipsets) -> Iterator[_Condition]:
    option_indexes = [index for index, token in enumerate(tokens) if token.startswith("-")]
    for index, end in zip(option_indexes, [*option_indexes[1:], len(tokens)], strict=False):
        values = [token for token in tokens[index + 1 : end] if token != "!"]
        is_negated = index > 0 and tokens[index - 1] == "!"
        yield _Condition(
            tokens[index], values, is_negated, _find_sources(tokens[index], values, ipsets)
        )


def _find_sources(option: str, values: list[str], ipsets: Ipsets) -> frozenset[ProbeSource] | None:
    match option, values:
        case "-s" | "--src-range", _:
            return find_probe_sources(values)
        case "--match-set", [name, "src"]:
            return ipsets.get(name)
        case "--match-set", _:  # a set of destinations or ports
            return frozenset()
    return None


def _list_forwarded_ports(conditions: list[_Condition], target_tokens: list[str]) -> Iterator[str]:
    options = {
        option: ",".join(values) for option, values, is_negated, _ in conditions if not is_negated
    }
    match target_tokens:
        case [_, "DNAT", "--to-destination", target, *_]:
            if not options.get("-d", "").startswith(("127.", "::1/")):
                ports = options.get("--dport") or options.get("--dports") or "any port"
                for port in ports.replace(":", "-").split(","):
                    yield format_forwarding(port, options.get("-p", ""), target)


def _evaluate_rule(
    conditions: list[_Condition], verdict: RuleVerdict | None, packet: ProbePacket
) -> list[RuleVerdict | None]:
    is_match = evaluate_all(
        None
        if (result := _evaluate_condition(packet, condition)) is None
        else result != condition.is_negated
        for condition in conditions
    )
    if not verdict or is_match is False:
        return [None]
    return [verdict] if is_match else [verdict, None]


def _evaluate_condition(packet: ProbePacket, condition: _Condition) -> bool | None:
    """Return whether `packet` matches, ignoring negation, or None if that is not supported."""
    option, values, _, sources = condition
    if sources is not None:
        return packet.source in sources
    operands = ",".join(values).split(",")
    match option:
        case "-m":  # most modules are evaluated by their options
            return None if operands[0] in _OPTIONLESS_MODULES else True
        case "-p":
            return operands[0] in ("tcp", "6", "all", "0")
        case "-i":
            name = operands[0]
            return (
                packet.interface.startswith(name[:-1])
                if name[-1:] == "+"
                else name == packet.interface
            )
        case "-d" | "--dst-range":
            return is_in_network(packet.address, operands[0])
        case "--dport" | "--dports" | "--sport" | "--sports" | "--ports":
            ports = {"d": [packet.port], "s": [SOURCE_PORT], "p": [packet.port, SOURCE_PORT]}
            return any(
                _is_in_port_range(port_range, port)
                for port_range in operands
                for port in ports[option[2]]
            )
        case "--tcp-flags" if len(values) == 2:
            mask, expected = values
            return expected == ("SYN" if "SYN" in mask or mask == "ALL" else "NONE")
    if option in _PACKET_PROPERTIES:
        return _PACKET_PROPERTIES[option] in operands
    if option in _NEVER_MATCHING_OPTIONS:
        return False
    return option.startswith(_ALWAYS_MATCHING_OPTIONS) or None


def _is_in_port_range(port_range: str, port: int) -> bool:
    match = re.fullmatch(r"(\d{1,5}):(\d{1,5})", port_range)
    return match is not None and int(match[1]) <= port <= int(match[2])
