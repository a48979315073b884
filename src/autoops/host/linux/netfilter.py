"""Simulates a probe packet in the kernel's input chains.

The packet opens a TCP connection from an address that is in no allow-list, to a port that no rule
names. The policy of a chain alone is not reliable: firewalld accepts by policy and rejects in its
last rule.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from autoops.host.source_ranges import ProbeSource
from autoops.host.types.firewall import InboundPolicy

UNASSIGNED_PORT = 4
"""A port that no service uses, below every port range that is normally opened."""
PROBE_PORT_PAIRS = ((2_011, 29_989), (33_331, 60_013))
"""A rule that accepts both ports of a pair counts as a default, not as one service's range."""
SOURCE_PORT = 51_413
POLICIES_BY_STRICTNESS = (InboundPolicy.DENY, InboundPolicy.UNKNOWN, InboundPolicy.ALLOW)
DELEGATING_TARGETS = ("QUEUE", "NFQUEUE", "SYNPROXY")
"""The iptables targets that leave the verdict to a program or a proxy."""

# Chains, tables and sets that their programs rewrite for each ban or container.
_DYNAMIC_NAME = re.compile(
    r"f2b-|fail2ban|sshguard|crowdsec|docker|kube-|cali-|cilium|cni-|netavark|libvirt",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ProbePacket:
    family: str
    """`IPv4` or `IPv6`."""
    interface: str
    address: str = ""
    """The destination, which is an address of `interface`. Empty if it has none."""
    port: int = UNASSIGNED_PORT
    source: ProbeSource = field(default_factory=ProbeSource)


@dataclass(frozen=True)
class RuleVerdict:
    action: str
    """`accept`, `drop`, `return`, `jump` or `goto`."""
    chain: str = ""


@dataclass(frozen=True)
class PolicyResult:
    policy: InboundPolicy
    unknown_rule: str = ""
    """With `InboundPolicy.UNKNOWN`, the rule that may accept the packet."""


@dataclass(frozen=True)
class NetfilterRule:
    text: str
    evaluate: Callable[[ProbePacket], list[RuleVerdict | None]]
    """Returns each possible verdict: several if a condition is not supported.

    None means that the packet goes on to the next rule.
    """
    target_chains: tuple[str, ...] = ()
    is_ban: bool = False
    """The rule only drops one source address, as fail2ban does through ufw or firewalld."""
    forwarded_ports: tuple[str, ...] = ()
    """The ports that the rule forwards by DNAT, such as `5432/tcp to 172.17.0.2:5432`."""


@dataclass
class NetfilterTable:
    name: str
    families: tuple[str, ...]
    chains: dict[str, list[NetfilterRule]] = field(default_factory=dict)
    input_policies: dict[str, str] = field(default_factory=dict)
    """The chains on the input hook, with their policy: `accept` or `drop`."""
    prerouting_chains: set[str] = field(default_factory=set)
    sets: dict[str, str] = field(default_factory=dict)
    """The members of each manually maintained set, as text."""
    source_groups: set[frozenset[ProbeSource]] = field(default_factory=set)
    """The probe sources in each address range or set that the rules use."""

    def evaluate(self, packet: ProbePacket) -> PolicyResult:
        """Return the policy for `packet`. A drop is final; an accept ends only its own chain."""
        policies = self.input_policies if packet.family in self.families else {}
        return combine_policy_results(
            _ChainTraversal(self, packet).evaluate(chain, policy)
            for chain, policy in policies.items()
        )

    def list_forwarded_ports(self) -> Iterator[str]:
        for chain in self._find_reachable_chains(
            self.prerouting_chains, lambda name: self.chains.get(name, [])
        ):
            for rule in self.chains.get(chain, ()):
                yield from rule.forwarded_ports

    def format_lines(self) -> Iterator[str]:
        """Yield the static rules, policies and sets for inbound traffic, in a stable order."""
        if _DYNAMIC_NAME.search(self.name):
            return
        rules_by_chain = {
            chain: self._list_static_rules(chain)
            for chain in sorted(
                self._find_reachable_chains(self.input_policies, self._list_static_rules)
            )
        }
        for chain, static_rules in rules_by_chain.items():
            if self.input_policies.get(chain) == "drop":
                yield f"{self.name} {chain}: policy drop"
            yield from (f"{self.name} {chain}: {rule.text}" for rule in static_rules)
        used_set_names = {
            name
            for chain_rules in rules_by_chain.values()
            for rule in chain_rules
            for name in _parse_set_names(rule.text)
        }
        for name, members in sorted(self.sets.items()):
            if name in used_set_names:
                yield f"{self.name} @{name}: {members}"

    def _list_static_rules(self, chain: str) -> list[NetfilterRule]:
        return [
            rule
            for rule in self.chains.get(chain, ())
            if not rule.is_ban
            and not any(
                map(_DYNAMIC_NAME.search, (*rule.target_chains, *_parse_set_names(rule.text)))
            )
        ]

    def _find_reachable_chains(
        self, roots: Iterable[str], get_rules: Callable[[str], list[NetfilterRule]]
    ) -> set[str]:
        visited, stack = set(), list(roots)
        while stack:
            if (chain := stack.pop()) not in visited:
                visited.add(chain)
                stack += [target for rule in get_rules(chain) for target in rule.target_chains]
        return visited


class _ChainTraversal:
    """Follows every path that a packet may take through a table. The kernel rejects loops."""

    def __init__(self, table: NetfilterTable, packet: ProbePacket) -> None:
        self._table, self._packet = table, packet
        self._paths_by_chain: dict[str, dict[str, str]] = {}

    def evaluate(self, chain: str, policy: str) -> PolicyResult:
        paths = self._follow_chain(chain)
        accepting_actions = ("accept", "return") if policy == "accept" else ("accept",)
        unknown_rules = [paths[action] for action in accepting_actions if action in paths]
        if not unknown_rules:
            return PolicyResult(InboundPolicy.DENY)
        return (
            PolicyResult(InboundPolicy.UNKNOWN, unknown_rules[0])
            if all(unknown_rules)
            else PolicyResult(InboundPolicy.ALLOW)
        )

    def _follow_chain(self, chain: str) -> dict[str, str]:
        """Return the possible final actions of `chain`: `accept`, `drop` or `return`.

        Each maps to an unsupported rule that must match for the packet to reach that action, or to
        "" if the packet reaches it when no unsupported rule matches.
        """
        if chain not in self._paths_by_chain:
            paths: dict[str, str] = {}
            for action, unknown_rule in self._list_paths(chain):
                paths[action] = unknown_rule and paths.get(action, unknown_rule)
            self._paths_by_chain[chain] = paths
        return self._paths_by_chain[chain]

    def _list_paths(self, chain: str) -> Iterator[tuple[str, str]]:
        unknown_rule = ""  # what reaching the current rule depends on
        for rule in self._table.chains.get(chain, ()):
            verdicts = rule.evaluate(self._packet)
            is_certain = len(verdicts) == 1
            own_unknown_rule = "" if is_certain else f"{self._table.name} {chain}: {rule.text}"
            next_unknown_rule = unknown_rule if None in verdicts else None
            for verdict in filter(None, verdicts):
                final_actions = (
                    self._follow_chain(verdict.chain) if verdict.chain else {verdict.action: ""}
                )
                for action, inner_unknown_rule in final_actions.items():
                    if (verdict.action, action) != ("jump", "return"):
                        yield action, unknown_rule or own_unknown_rule or inner_unknown_rule
                    elif is_certain:
                        next_unknown_rule = unknown_rule or inner_unknown_rule
            if next_unknown_rule is None:
                return
            unknown_rule = next_unknown_rule
        yield "return", unknown_rule


def combine_policy_results(results: Iterable[PolicyResult]) -> PolicyResult:
    """Return the most restrictive of `results`, since a packet must pass all of them."""
    return min(
        results,
        key=lambda result: POLICIES_BY_STRICTNESS.index(result.policy),
        default=PolicyResult(InboundPolicy.ALLOW),
    )


def evaluate_all(results: Iterable[bool | None]) -> bool | None:
    """Return the conjunction of `results`, in which None means unknown."""
    distinct = set(results)
    return False if False in distinct else None if None in distinct else True


def format_forwarding(port: str, protocol: str, target: str) -> str:
    return f"{port}/{protocol} to {target}" if protocol in ("tcp", "udp") else f"{port} to {target}"


def _parse_set_names(text: str) -> list[str]:
    return re.findall(r"(?:@|--match-set )(\S+)", text)
