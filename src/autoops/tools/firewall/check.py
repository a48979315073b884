"""Checks the inbound policy, and compares the rules with the accepted rules."""

import zlib
from collections.abc import Iterator
lazy from difflib import unified_diff

from autoops.base.check import Check
from autoops.context import Context
from autoops.errors import HostError
from autoops.host import firewall
from autoops.host.types.firewall import FirewallState, InboundPolicy
from autoops.model import CheckReport, Finding, Status
from autoops.units import MINUTE, format_count

_ACCEPTED_RULES_KEY = "firewall:accepted"
_MAX_DIFF_LINE_COUNT = 200
_MAX_SUMMARY_PORT_COUNT = 5


class FirewallCheck(Check):
    name = "firewall"
    config_fields = ("firewall",)
    timeout_s = 3 * MINUTE

    def run_check(self) -> CheckReport:
        try:
            return evaluate_firewall(self.ctx, firewall.read_state())
        except HostError as error:
            return CheckReport.from_failure(self.name, str(error))


def accept_rules(ctx: Context, subject: str) -> str | None:
    if subject.casefold() != FirewallCheck.name:
        return None
    state = firewall.read_state()
    rules = state.rules if state else ()
    ctx.store.key_value.put(_ACCEPTED_RULES_KEY, rules)
    return f"the current firewall configuration, with {format_count(len(rules), 'inbound rule')}"


def evaluate_firewall(ctx: Context, state: FirewallState | None) -> CheckReport:
    """Build the report for `state`. The first state that is seen is saved as accepted."""
    rules = state.rules if state else ()
    accepted_rules = ctx.store.key_value.get(_ACCEPTED_RULES_KEY, tuple[str, ...])
    if accepted_rules is None:
        ctx.store.key_value.put(_ACCEPTED_RULES_KEY, accepted_rules := rules)
    policy, summary = _summarize_policy(state)
    findings = list(_detect_drift(accepted_rules, rules, summary))
    if ctx.config.firewall.required and policy not in (InboundPolicy.DENY, InboundPolicy.UNKNOWN):
        advice = "deny inbound connections by default, or set firewall.required = false"
        message = f"A firewall is required, but {summary}"
        findings.append(
            Finding(
                FirewallCheck.name,
                "inbound policy",
                "firewall_open",
                Status.WARNING,
                message,
                {},
                advice,
            )
        )
    elif state and state.unknown_rules:
        reason = f"an unsupported rule may accept any connection: {state.unknown_rules[0]}"
        advice = "restrict that rule to a port, a source or an interface, or disable this check"
        findings.append(
            Finding.create_unknown(FirewallCheck.name, "inbound policy", reason, advice)
        )
    forwarded_ports = list(state.forwarded_ports) if state else []
    details = {
        "policy": policy,
        "inbound": state.inbound_policies if state else {},
        "managers": list(state.managers) if state else [],
        "rules": len(rules),
        "drifted": accepted_rules != rules,
        "forwarded": forwarded_ports,
    }
    if forwarded_ports:
        summary += f"; forwarded by DNAT: {', '.join(forwarded_ports[:_MAX_SUMMARY_PORT_COUNT])}"
        if len(forwarded_ports) > _MAX_SUMMARY_PORT_COUNT:
            summary += f" and {len(forwarded_ports) - _MAX_SUMMARY_PORT_COUNT:,} more"
    if accepted_rules != rules:
        summary += "; the rules differ from the accepted rules"
    return CheckReport(FirewallCheck.name, summary, tuple(findings), details=details)


def _summarize_policy(state: FirewallState | None) -> tuple[str, str]:
    """Return the policy (`deny`, `allow`, `mixed`, `unknown` or `none`) and a summary clause."""
    if state is None:
        return "none", "no firewall tool is installed, so inbound traffic may be unfiltered"
    denied, allowed, unknown = (
        " and ".join(
            scope for scope, policy in state.inbound_policies.items() if policy is expected
        )
        for expected in (InboundPolicy.DENY, InboundPolicy.ALLOW, InboundPolicy.UNKNOWN)
    )
    managers_suffix = f" ({', '.join(state.managers)})" if state.managers else ""
    if unknown and not allowed:
        return InboundPolicy.UNKNOWN, f"the inbound policy is unknown on {unknown}{managers_suffix}"
    if denied and allowed:
        return (
            "mixed",
            f"inbound is denied by default on {denied} and open on {allowed}{managers_suffix}",
        )
    if denied:
        return InboundPolicy.DENY, f"inbound is denied by default on {denied}{managers_suffix}"
    return InboundPolicy.ALLOW, f"inbound is open by default on {allowed}{managers_suffix}"


def _detect_drift(
    accepted_rules: tuple[str, ...], rules: tuple[str, ...], policy_summary: str
) -> Iterator[Finding]:
    if accepted_rules == rules:
        return
    diff = list(unified_diff(accepted_rules, rules, "accepted", "now", n=1, lineterm=""))
    added_count = len(set(rules) - set(accepted_rules))
    removed_count = len(set(accepted_rules) - set(rules))
    change = f"{format_count(added_count, 'rule')} added and {removed_count:,} removed"
    if not added_count and not removed_count:
        change = "the rules were reordered"
    yield Finding(
        FirewallCheck.name,
        "firewall",
        "firewall_changed",
        Status.WARNING,
        f"The firewall changed: {change}; {policy_summary}",
        {
            "rules_added": added_count,
            "rules_removed": removed_count,
            "diff": "\n".join(diff[:_MAX_DIFF_LINE_COUNT]),
        },
        "if the change is intended, run `autoops accept firewall`",
        fingerprint=f"{zlib.crc32(ascii(rules).encode()):08x}",
    )
