import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from autoops.errors import HostError
from autoops.host import firewall as host_firewall
from autoops.host.linux import iptables, nftables
from autoops.host.linux.firewall import build_state
from autoops.host.linux.netfilter import ProbePacket
from autoops.model import Status
from autoops.tools.firewall.check import FirewallCheck, accept_rules, evaluate_firewall

PACKETS = [ProbePacket("IPv4", "eth0"), ProbePacket("IPv6", "eth0")]
SPECIFIC_RULES = [
    "-A INPUT -i lo -j ACCEPT",
    "-A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
    '-A INPUT -p tcp -m tcp --dport 22 -m comment --comment "ssh -j DROP" -j ACCEPT',
    "-A INPUT -s 10.0.0.0/8 -j DROP",
    "-A INPUT -p udp -j ACCEPT",
    "-A INPUT -p tcp -m tcp ! --tcp-flags FIN,SYN,RST,ACK SYN -j DROP",
    "-A INPUT -m mark ! --mark 0x1 -j LOG",
    "-A INPUT -m set --match-set bad src -j DROP",
]
IPSETS = """
create office hash:net family inet hashsize 1024 maxelem 65536
add office 198.51.100.0/24
create country hash:net family inet hashsize 1024 maxelem 65536
add country 64.0.0.0/5
add country 96.0.0.0/5 comment "west"
create excepted hash:net family inet hashsize 1024 maxelem 65536
add excepted 64.0.0.0/4
add excepted 64.0.0.0/5 nomatch
create ssh hash:net,port family inet hashsize 1024 maxelem 65536
add ssh 0.0.0.0/1,tcp:22
create nested list:set size 8
add nested country
"""


def build_iptables_state(*rules, policy="ACCEPT", counters="[0:0]"):
    chains = "".join(f":{name} - [0:0]\n" for name in ("own", "f2b-sshd", "DOCKER"))
    text = f"# Generated\n*filter\n:INPUT {policy} {counters}\n{chains}" + "\n".join(rules)
    tables = iptables.parse_tables(text + "\nCOMMIT\n", "IPv4", iptables.parse_ipsets(IPSETS))
    return build_state(list(tables.values()), PACKETS)


def build_nftables_state(*rules, policy="accept", **table_options):
    table_fields = {"family": "inet", "table": "t"}
    items = [
        {"table": {"family": "inet", "name": "t", **table_options}},
        {"chain": {**table_fields, "name": "in", "hook": "input", "policy": policy}},
        {"rule": {**table_fields, "chain": "trusted", "expr": [{"accept": None}]}},
        *({"rule": {**table_fields, "chain": "in", "expr": rule}} for rule in rules),
    ]
    return build_state(
        list(nftables.parse_tables(json.dumps({"nftables": items}), "").values()), PACKETS
    )


def build_match(left, right, op="=="):
    return {"match": {"op": op, "left": left, "right": right}}


@pytest.mark.parametrize(
    ("policy", "rules", "expected"),
    [
        ("ACCEPT", ["-A INPUT -j REJECT --reject-with icmp-host-prohibited"], "deny"),
        ("DROP", ["-A INPUT -j ACCEPT"], "allow"),
        ("DROP", ["-A INPUT -i eth+ -j ACCEPT"], "allow"),
        ("DROP", ["-A INPUT -p tcp -m tcp --dport 1:65535 -j ACCEPT"], "allow"),
        ("ACCEPT", ["-A INPUT ! -i lo -m state --state NEW -j DROP"], "deny"),
        ("ACCEPT", ["-A INPUT -j own", "-A own -j DROP"], "deny"),
        ("ACCEPT", ["-A INPUT -g own", "-A INPUT -j DROP"], "allow"),
        ("ACCEPT", ["-A own -j DROP"], "allow"),
        (
            "ACCEPT",
            ["-A INPUT -j own", "-A own -m addrtype --dst-type LOCAL -j RETURN", "-A own -j DROP"],
            "allow",
        ),
    ],
)
def test_inbound_policy_is_effective_not_declared(policy, rules, expected):
    state = build_iptables_state(*rules, policy=policy)
    assert state.inbound_policies == {"IPv4": expected, "IPv6": "allow"}


@given(st.lists(st.sampled_from(SPECIFIC_RULES)), st.sampled_from(["ACCEPT", "DROP"]))
def test_specific_rules_do_not_affect_inbound_policy(rules, policy):
    assert (
        build_iptables_state(*rules, policy=policy).inbound_policies["IPv4"]
        == {"ACCEPT": "allow", "DROP": "deny"}[policy]
    )


@given(
    st.lists(st.sampled_from(" ".join(SPECIFIC_RULES).split()) | st.text('-!:/, "a1', max_size=4))
)
def test_iptables_parser_accepts_arbitrary_tokens(tokens):
    state = build_iptables_state("-A INPUT -j DROP", "-A INPUT " + " ".join(tokens))
    assert state.inbound_policies["IPv4"] == "deny"


@given(
    st.recursive(
        st.none() | st.sampled_from(["nftables", "table"]),
        lambda inner: (
            st.lists(inner)
            | st.dictionaries(st.sampled_from(["nftables", "table", "rule", "family"]), inner)
        ),
        max_leaves=8,
    )
)
def test_nftables_invalid_ruleset_yields_no_tables(value):
    try:
        tables = nftables.parse_tables(json.dumps(value), "")
    except HostError:
        return
    assert not tables


def test_nftables_evaluates_zones_maps_and_families():
    reject, interface = [{"reject": None}], {"meta": {"key": "iifname"}}
    goto_trusted = {"goto": {"target": "trusted"}}
    for name, expected in (("wg0", "deny"), ("eth*", "allow")):
        state = build_nftables_state([build_match(interface, name), goto_trusted], reject)
        assert set(state.inbound_policies.values()) == {expected}
    state_vmap = {
        "vmap": {"key": {"ct": {"key": "state"}}, "data": {"set": [["new", goto_trusted]]}}
    }
    assert build_nftables_state([state_vmap], policy="drop").inbound_policies["IPv4"] == "allow"
    drop_ipv4 = [build_match({"meta": {"key": "nfproto"}}, "ipv4"), {"drop": None}]
    assert build_nftables_state(drop_ipv4).inbound_policies == {"IPv4": "deny", "IPv6": "allow"}
    assert build_nftables_state(policy="drop", flags="dormant").inbound_policies["IPv4"] == "allow"


@pytest.mark.parametrize(
    ("policy", "rules", "expected"),
    [
        ("DROP", ["-s 0.0.0.0/1 -j ACCEPT", "-s 128.0.0.0/1 -j ACCEPT"], "allow"),
        ("DROP", ["-s 208.0.0.0/4 -j ACCEPT"], "allow"),
        ("DROP", ["! -s 10.0.0.0/8 -j ACCEPT"], "allow"),
        ("DROP", ["-m iprange --src-range 1.0.0.0-223.255.255.255 -j ACCEPT"], "allow"),
        ("DROP", ["-s 0.0.0.0/1 -p tcp --dport 22 -j ACCEPT"], "deny"),
        ("DROP", [f"-s {octet}.0.0.0/8 -j ACCEPT" for octet in (8, 10, 216)], "deny"),
        ("DROP", [f"-s {octet}.0.0.0/8 -j ACCEPT" for octet in range(1, 224, 7)], "allow"),
        ("DROP", ["-m set --match-set country src -j ACCEPT"], "allow"),
        ("DROP", ["-m set --match-set nested src -j ACCEPT"], "allow"),
        ("DROP", ["-m set ! --match-set office src -j ACCEPT"], "allow"),
        ("DROP", ["-m set --match-set excepted src -j ACCEPT"], "deny"),
        ("DROP", ["-m set --match-set ssh src,dst -j ACCEPT"], "deny"),
        ("DROP", ["-m set --match-set unreadable src -j ACCEPT"], "unknown"),
        ("ACCEPT", ["-m set ! --match-set country src -j DROP"], "allow"),
        ("DROP", ["-s 216.201.53.7/32 -j ACCEPT", "-s 224.0.0.0/4 -j ACCEPT"], "deny"),
        ("ACCEPT", ["-s 128.0.0.0/1 -j DROP"], "allow"),
        ("ACCEPT", ["! -s 0.0.0.0/1 -j DROP"], "allow"),
        ("ACCEPT", ["! -s 10.0.0.0/8 -j DROP"], "deny"),
        ("ACCEPT", ["-s 0.0.0.0/1 -j DROP", "-s 128.0.0.0/1 -j DROP"], "deny"),
    ],
)
def test_iptables_large_source_range_is_not_an_allow_list(policy, rules, expected):
    state = build_iptables_state(*(f"-A INPUT {rule}" for rule in rules), policy=policy)
    assert state.inbound_policies["IPv4"] == expected


def build_prefix(address, length):
    return {"prefix": {"addr": address, "len": length}}


@pytest.mark.parametrize(
    ("header", "op", "sources", "open_families"),
    [
        ("ip", "==", {"set": [build_prefix("0.0.0.0", 1), build_prefix("128.0.0.0", 1)]}, ["IPv4"]),
        ("ip", "==", build_prefix("0.0.0.0", 1), ["IPv4"]),
        ("ip", "==", {"range": ["0.0.0.0", "99.255.255.255"]}, ["IPv4"]),
        ("ip", "!=", build_prefix("10.0.0.0", 8), ["IPv4"]),
        ("ip", "==", {"set": [build_prefix(f"{n}.0.0.0", 8) for n in range(1, 224, 7)]}, ["IPv4"]),
        ("ip", "==", {"set": [build_prefix("216.0.0.0", 8), "216.0.0.1"]}, []),
        ("ip6", "==", build_prefix("2000::", 3), ["IPv6"]),
        ("ip6", "==", {"set": [build_prefix("fc00::", 7), build_prefix("3800::", 32)]}, []),
    ],
)
def test_nftables_large_source_range_is_not_an_allow_list(header, op, sources, open_families):
    match = build_match({"payload": {"protocol": header, "field": "saddr"}}, sources, op)
    policies = build_nftables_state([match, {"accept": None}], policy="drop").inbound_policies
    assert policies == {"IPv4": "deny", "IPv6": "deny"} | dict.fromkeys(open_families, "allow")


def test_counters_bans_and_container_rules_are_not_drift():
    dynamic_rules = [
        "-A INPUT -p tcp -m multiport --dports 22 -j f2b-sshd",
        "-A f2b-sshd -s 192.0.2.0/24 -j REJECT",
        "-A INPUT -s 192.0.2.9/32 -j REJECT",
        "-A FORWARD -j DOCKER",
        "-A DOCKER -d 172.17.0.2/32 -j ACCEPT",
    ]
    assert (
        build_iptables_state(*dynamic_rules, *SPECIFIC_RULES, counters="[9:999]").rules
        == build_iptables_state(*SPECIFIC_RULES).rules
    )


def test_first_state_is_baseline_and_drift_persists_until_accepted(instance, monkeypatch):
    ctx = instance.open_context()
    before = build_iptables_state(policy="DROP")
    after = build_iptables_state(SPECIFIC_RULES[2], policy="DROP")
    assert evaluate_firewall(ctx, before).status is Status.OK
    monkeypatch.setattr(host_firewall, "read_state", lambda: after)
    assert accept_rules(ctx, "/etc") is None
    assert accept_rules(instance.open_context(write=False), "firewall")
    [finding] = evaluate_firewall(ctx, after).findings
    assert "1 rule added and 0 removed" in finding.summary
    assert "+iptables filter INPUT: -p tcp" in finding.evidence["diff"]
    assert accept_rules(ctx, "firewall")
    assert evaluate_firewall(ctx, after).status is Status.OK
    assert evaluate_firewall(ctx, None).status is Status.WARNING


def test_missing_firewall_tool_is_finding_only_if_required(instance):
    report = evaluate_firewall(instance.open_context(), None)
    assert (report.findings, report.details["policy"]) == ((), "none")
    assert "no firewall tool" in report.summary
    assert (
        evaluate_firewall(instance.open_context("[firewall]\nrequired = true"), None).status
        is Status.WARNING
    )


def test_required_firewall_with_open_ipv6_is_finding(instance):
    [finding] = evaluate_firewall(
        instance.open_context("[firewall]\nrequired = true"), build_iptables_state(policy="DROP")
    ).findings
    assert "open on IPv6" in finding.summary


def test_check_without_permission_is_unknown(instance, monkeypatch):
    def raise_permission_error():
        raise HostError("only root may read the firewall's rules")

    monkeypatch.setattr(host_firewall, "read_state", raise_permission_error)
    assert FirewallCheck(instance.open_context()).run_check().status is Status.UNKNOWN


def test_unsupported_accept_rule_is_unknown(instance):
    rule = "-m mark --mark 0x1 -j ACCEPT"
    state = build_iptables_state(f"-A INPUT {rule}", policy="DROP")
    state = replace(state, inbound_policies={"IPv4": state.inbound_policies["IPv4"]})
    report = evaluate_firewall(instance.open_context(), state)
    assert (report.status, report.details["policy"]) == (Status.UNKNOWN, "unknown")
    assert report.findings[0].summary.endswith(rule)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (["-A INPUT -p tcp --dport 22 -m mark --mark 0x1 -j ACCEPT"], "deny"),
        (["-A INPUT -m mark --mark 0x1 -j own", "-A own -j DROP"], "deny"),
        (["-A INPUT -m mark --mark 0x1 -j own", "-A own -j ACCEPT"], "unknown"),
        (
            [
                "-A INPUT -j own",
                "-A own -m mark --mark 0x1 -j RETURN",
                "-A own -j DROP",
                "-A INPUT -j ACCEPT",
            ],
            "unknown",
        ),
        (["-A INPUT -m mark --mark 0x1 -j ACCEPT", "-A INPUT -j ACCEPT"], "allow"),
        (["-A INPUT -j NFQUEUE --queue-num 1"], "unknown"),
        (["-A INPUT -m set --match-set office src -j ACCEPT"], "deny"),
    ],
)
def test_unsupported_condition_is_unknown_only_on_accept_path(rules, expected):
    assert build_iptables_state(*rules, policy="DROP").inbound_policies["IPv4"] == expected
