"""Parses the output of `nft`: the JSON for evaluation, and the text for display."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from autoops.errors import HostError
from autoops.host.linux.netfilter import (
    DELEGATING_TARGETS,
    NetfilterRule,
    NetfilterTable,
    ProbePacket,
    RuleVerdict,
    evaluate_all,
    format_forwarding,
)
from autoops.host.linux.nft_matches import (
    NamedSets,
    evaluate_comparison,
    evaluate_condition,
    get_packet_value,
    list_elements,
    list_source_groups,
)

_FAMILIES = {"ip": ("IPv4",), "ip6": ("IPv6",), "inet": ("IPv4", "IPv6")}
_VERDICTS = {"accept": "accept", "drop": "drop", "reject": "drop", "return": "return"}
_MAX_STATIC_SET_SIZE = 200
"""A larger set is assumed to be an address feed that is updated automatically."""


def parse_tables(json_output: str, text_output: str) -> dict[str, NetfilterTable]:
    """Return the tables by `family name`.

    `text_output` is the output of `nft --stateless --handle list ruleset`.
    """
    try:
        return _build_tables(
            json.loads(json_output)["nftables"], dict(_parse_rule_texts(text_output))
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise HostError("cannot parse the output of `nft --json list ruleset`") from error


def _build_tables(
    items: list[dict[str, Any]], rule_texts: dict[tuple[str, int], str]
) -> dict[str, NetfilterTable]:
    tables: dict[str, NetfilterTable] = {}
    sets: dict[str, NamedSets] = {}
    for kind, body in (pair for item in items for pair in item.items()):
        name = f"{body.get('family')} {body.get('table', body.get('name'))}"
        if kind == "table":
            if body["family"] in _FAMILIES and "dormant" not in body.get("flags", ()):
                tables[name] = NetfilterTable(f"nft {name}", _FAMILIES[body["family"]])
                sets[name] = {}
        elif not (table := tables.get(name)):
            continue
        elif kind == "chain" and body.get("hook") == "input":
            table.input_policies[body["name"]] = body.get("policy", "accept")
        elif kind == "chain" and body.get("hook") == "prerouting":
            table.prerouting_chains.add(body["name"])
        elif kind in ("set", "map"):
            members = sets[name][f"@{body['name']}"] = body.get("elem", [])
            table.source_groups.update(list_source_groups({"set": members}))
            if _is_static_set(body):
                table.sets[body["name"]] = ", ".join(sorted(map(json.dumps, members)))
        elif kind == "rule":
            text = rule_texts.get((name, body.get("handle")), "(changed while it was read)")
            rule = _build_rule(text, body["expr"], sets[name])
            table.chains.setdefault(body["chain"], []).append(rule)
            table.source_groups.update(list_source_groups(body["expr"]))
    return tables


def _parse_rule_texts(text_output: str) -> Iterator[tuple[tuple[str, int], str]]:
    table = ""
    for line in text_output.splitlines():
        if table_match := re.match(r"table (\S+ \S+) \{", line):
            table = table_match[1]
        elif rule_match := re.fullmatch(r"\t\t(.*) # handle (\d+)", line):
            yield (table, int(rule_match[2])), rule_match[1]


def _is_static_set(body: dict[str, Any]) -> bool:
    is_dynamic = any(flag in body.get("flags", ()) for flag in ("dynamic", "timeout"))
    return not is_dynamic and len(body.get("elem", ())) <= _MAX_STATIC_SET_SIZE


def _build_rule(text: str, statements: list[Any], sets: NamedSets) -> NetfilterRule:
    verdicts = [verdict for statement in statements for verdict in _list_verdicts(statement, sets)]
    return NetfilterRule(
        text,
        partial(_evaluate_rule, statements, sets),
        target_chains=tuple(verdict.chain for verdict in verdicts if verdict.chain),
        is_ban=verdicts == [RuleVerdict("drop")] and any(map(_has_single_source, statements)),
        forwarded_ports=tuple(_list_forwarded_ports(statements, sets)),
    )


def _parse_verdict(statement: Any) -> RuleVerdict | None:
    match statement:
        case {"jump": {"target": target}}:
            return RuleVerdict("jump", target)
        case {"goto": {"target": target}}:
            return RuleVerdict("goto", target)
        case {"xt": {"type": "target", "name": "REJECT"}}:
            return RuleVerdict("drop")
    if _is_delegated(statement):
        return RuleVerdict("accept")
    return next(
        (RuleVerdict(action) for key, action in _VERDICTS.items() if key in statement), None
    )


def _list_verdicts(statement: Any, sets: NamedSets) -> list[RuleVerdict]:
    branches = [statement]
    if "vmap" in statement:
        branches = [branch for _, branch in list_elements(statement["vmap"]["data"], sets)]
    return list(filter(None, map(_parse_verdict, branches)))


def _has_single_source(statement: Any) -> bool:
    match statement:
        case {"match": {"op": "==", "left": {"payload": {"field": "saddr"}}, "right": str(source)}}:
            return not source.startswith("@")
    return False


def _evaluate_rule(
    statements: list[Any], sets: NamedSets, packet: ProbePacket
) -> list[RuleVerdict | None]:
    is_match: bool | None = True
    for statement in statements:
        verdicts: list[RuleVerdict | None] = [*_list_verdicts(statement, sets)]
        if "vmap" in statement:
            value = get_packet_value(statement["vmap"]["key"], packet)
            pairs = list_elements(statement["vmap"]["data"], sets)
            results = [
                (evaluate_comparison(value, "==", key, sets), _parse_verdict(v)) for key, v in pairs
            ]
            verdicts = [verdict for result, verdict in results if result is not False]
            if not any(result for result, _ in results):
                verdicts.append(None)
        elif _is_delegated(statement):
            is_match = None
        elif not verdicts:
            is_match = evaluate_all((is_match, evaluate_condition(statement, packet, sets)))
            if is_match is False:
                break
            continue
        return verdicts if is_match else [*verdicts, None]
    return [None]


def _is_delegated(statement: Any) -> bool:
    """Return whether a user-space program or a proxy decides the verdict."""
    return any(key in statement for key in ("queue", "synproxy")) or (
        (statement.get("xt") or {}).get("name") in DELEGATING_TARGETS
    )


def _list_forwarded_ports(statements: list[Any], sets: NamedSets) -> Iterator[str]:
    protocol, ports = "", ["any port"]
    for statement in statements:
        match statement:
            case {"match": {"op": "==", "left": {"payload": {"field": "dport"} as field}}}:
                protocol = field["protocol"]
                ports = list(map(_format_element, list_elements(statement["match"]["right"], sets)))
            case {"match": {"op": "==", "left": {"payload": {"field": "daddr"}}, "right": address}}:
                if address in ("127.0.0.1", "::1"):
                    return
            case {"dnat": {"addr": {"map": {"key": key, "data": data}}}}:
                protocol = key.get("payload", {}).get("protocol", "")
                for source, target in list_elements(data, sets):
                    yield format_forwarding(
                        _format_element(source), protocol, _format_element(target)
                    )
            case {"dnat": dict(dnat)}:
                target = ":".join(_format_element(dnat[k]) for k in ("addr", "port") if k in dnat)
                yield from (format_forwarding(port, protocol, target) for port in ports)


def _format_element(element: Any) -> str:
    match element:
        case {"range": list(bounds)}:
            return "-".join(map(str, bounds))
        case {"concat": list(parts)}:
            return ":".join(map(_format_element, parts))
    return str(element)
