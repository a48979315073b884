"""Reads Windows Firewall through INetFwPolicy2, which reports only the local settings."""

import re
from collections.abc import Mapping
from contextlib import suppress

from autoops.errors import HostError
from autoops.host.source_ranges import (
    LARGE_SOURCE_COUNT,
    PROBE_SOURCES,
    ProbeSource,
    find_probe_sources,
)
from autoops.host.types.firewall import FirewallState, InboundPolicy
from autoops.host.windows import com, firewall_policy
from autoops.host.windows.firewall_policy import GroupPolicyOverrides
from autoops.model import FrozenStruct
from autoops.units import MINUTE

_PROFILES = {1: "Domain", 2: "Private", 4: "Public"}
_INBOUND, _ALLOW = 1, 1  # NET_FW_RULE_DIR_IN and NET_FW_ACTION_ALLOW
_PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmpv6", 256: "any"}
_WILDCARD_VALUES = ("", "*", "All", "*:*")
# The name and description of a rule are omitted: they depend on the caller's language.
_CONDITION_MEMBERS = {
    "port": "LocalPorts",
    "from": "RemoteAddresses",
    "from-port": "RemotePorts",
    "to": "LocalAddresses",
    "type": "IcmpTypesAndCodes",
    "on": "InterfaceTypes",
    "interface": "Interfaces",
    "program": "ApplicationName",
    "service": "ServiceName",
}
_IPSEC_CONDITION_MEMBERS = {  # of INetFwRule3
    "ipsec": "SecureFlags",
    "computers": "RemoteMachineAuthorizedList",
    "users": "RemoteUserAuthorizedList",
}
_VERSIONED_DIRECTORY = r"\d+(\.\d+){2,}(?=[^\\]*\\)"


class _FirewallRule(FrozenStruct, frozen=True):
    is_allow: bool
    profiles: tuple[str, ...]
    protocol: str
    conditions: dict[str, str]

    def find_matching_sources(self, profile: str) -> frozenset[ProbeSource]:
        """Return the probe sources of which the rule matches every TCP connection."""
        if (
            profile not in self.profiles
            or self.protocol not in ("any", "tcp")
            or self.conditions.keys() - {"from"}
        ):
            return frozenset()
        return find_probe_sources(self.conditions.get("from", "0.0.0.0/0,::/0").split(","))

    def __str__(self) -> str:
        parts = ["allow" if self.is_allow else "block", ",".join(self.profiles), self.protocol]
        return " ".join(parts + [f"{key} {value}" for key, value in self.conditions.items()])


def read_state() -> FirewallState | None:
    return com.query_in_child_process(__name__, FirewallState, 2 * MINUTE)


def build_state(
    policy: com.ComObject, group_policy: Mapping[str, Mapping[str, int]]
) -> FirewallState:
    """Build the state. `rules` covers all profiles, so that a change of network is not drift."""
    active_profiles = policy("CurrentProfileTypes")
    if not any(active_profiles & bit for bit in _PROFILES):
        raise HostError("no active profile was reported")
    rules = [_parse_rule(rule) for rule in policy("Rules") if _is_relevant_rule(rule)]
    inbound, lines = {}, []
    for bit, profile in _PROFILES.items():
        matches = [(rule, rule.find_matching_sources(profile)) for rule in rules]
        rules_by_source = [
            [rule for rule, matching_sources in matches if source in matching_sources]
            for sources in PROBE_SOURCES.values()
            for source in sources.values()
        ]
        overrides = firewall_policy.get_overrides(profile, group_policy)
        inbound_policy, settings = _evaluate_profile(policy, bit, overrides, rules_by_source)
        lines.append(f"profile {profile}: {settings}")
        if active_profiles & bit:
            inbound[profile] = inbound_policy
    # Sorted, since Windows ignores the order of rules.
    return FirewallState(("Windows Firewall",), inbound, (*lines, *sorted(set(map(str, rules)))))


def _evaluate_profile(
    policy: com.ComObject,
    profile: int,
    overrides: GroupPolicyOverrides,
    rules_by_source: list[list[_FirewallRule]],
) -> tuple[InboundPolicy, str]:
    if overrides.is_enabled is False:
        return InboundPolicy.ALLOW, "off by Group Policy"
    if not (overrides.is_enabled or policy("FirewallEnabled", profile)):
        return InboundPolicy.ALLOW, "off"
    if excluded_interfaces := policy("ExcludedInterfaces", profile):
        return InboundPolicy.ALLOW, f"on, except for {_format_value(excluded_interfaces)}"
    if overrides.blocks_all or policy("BlockAllInboundTraffic", profile):
        return InboundPolicy.DENY, "on, blocks everything"
    if (is_allowed := overrides.allows_by_default) is None:
        is_allowed = policy("DefaultInboundAction", profile) == _ALLOW
    settings = f"on, {'allows' if is_allowed else 'blocks'} by default"
    if not overrides.local_rules_apply:
        settings += ", ignores local rules"
    else:  # any rule overrides the default, and a block rule overrides an allow rule
        allowed_count = sum(
            all(rule.is_allow for rule in rules) if rules else is_allowed
            for rules in rules_by_source
        )
        is_allowed = allowed_count >= LARGE_SOURCE_COUNT
    return (InboundPolicy.ALLOW if is_allowed else InboundPolicy.DENY), settings


def _is_relevant_rule(rule: com.ComObject) -> bool:
    """Select enabled inbound rules, except those of Store apps, which change by user and update."""
    if rule("Direction") != _INBOUND or not rule("Enabled"):
        return False
    with suppress(com.ComError):  # INetFwRule3
        if rule("LocalAppPackageId") or rule("LocalUserOwner"):
            return False
    return not (rule("Grouping") or "").startswith("@{")


def _parse_rule(rule: com.ComObject) -> _FirewallRule:
    conditions = {key: _format_value(rule(member)) for key, member in _CONDITION_MEMBERS.items()}
    with suppress(com.ComError):
        conditions |= {
            key: str(rule(member) or "") for key, member in _IPSEC_CONDITION_MEMBERS.items()
        }
    # A browser moves to a new directory at each update, and updates its rules to match.
    conditions["program"] = re.sub(_VERSIONED_DIRECTORY, "*", conditions["program"].lower())
    profiles, protocol = rule("Profiles"), rule("Protocol")
    return _FirewallRule(
        rule("Action") == _ALLOW,
        tuple(name for bit, name in _PROFILES.items() if profiles & bit),
        _PROTOCOLS.get(protocol, f"protocol {protocol}"),
        {key: value for key, value in conditions.items() if value not in _WILDCARD_VALUES},
    )


def _format_value(value: str | tuple[str, ...] | None) -> str:
    return ",".join(sorted(value)) if isinstance(value, tuple) else value or ""


def _query_firewall() -> FirewallState:
    return build_state(
        com.ComObject.create("HNetCfg.FwPolicy2"), firewall_policy.read_group_policy()
    )


if __name__ == "__main__":
    com.write_query_result("Windows Firewall", _query_firewall)
