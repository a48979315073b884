"""The inbound policy and rules of a firewall, for both netfilter and Windows Firewall."""

from enum import StrEnum

import msgspec

from autoops.model import FrozenStruct


class InboundPolicy(StrEnum):
    """The verdict for a new connection from an arbitrary host to a port that no rule names."""

    DENY = "deny"
    ALLOW = "allow"
    UNKNOWN = "unknown"


class FirewallState(FrozenStruct, frozen=True):
    managers: tuple[str, ...]
    """The tools that manage the rules, such as `ufw` and `iptables`."""
    inbound_policies: dict[str, InboundPolicy] = msgspec.field(name="inbound")
    """By each scope that is in use: `IPv4` and `IPv6`, or the active Windows profiles."""
    rules: tuple[str, ...]
    """Every inbound rule and default as a line of text, for drift detection.

    It contains no counters, and no rules that other programs add and remove automatically.
    """
    unknown_rules: tuple[str, ...] = ()
    """The unsupported rules that make a policy `UNKNOWN`."""
    forwarded_ports: tuple[str, ...] = msgspec.field(default=(), name="forwarded")
    """The ports that DNAT forwards, to which the inbound policy does not apply."""
