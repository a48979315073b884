"""Compares the reported policy with a real connection between two network namespaces."""

import json

import pytest

pytestmark = pytest.mark.host

NFT_RULES = [
    "tcp flags syn limit rate 25/second accept",
    "tcp flags & (fin|syn|rst|ack) == syn accept",
    "tcp flags & (fin|syn|rst|ack) != syn accept",
    "tcp flags syn / syn,ack accept",
    "tcp flags != syn accept",
    "tcp flags { syn, ack } accept",
    "tcp flags fin,rst accept",
    "tcp flags ! fin,rst accept",
    "tcp dport > 1024 accept",
    "tcp dport 1024-49151 accept",
    "tcp dport != 22 accept",
    "tcp dport { 22, 80 } accept",
    "tcp sport >= 1024 accept",
    "udp dport != 53 accept",
    "meta l4proto { tcp, udp } accept",
    "ip protocol != icmp accept",
    "icmp type echo-request accept",
    "ip daddr 192.0.2.1 accept",
    "ip daddr 192.0.2.0/24 accept",
    "ip saddr 10.0.0.0/8 accept",
    "ip saddr != 10.0.0.0/8 accept",
    "ip saddr 0.0.0.0/1 accept; ip saddr 128.0.0.0/1 accept",
    "ip saddr . tcp dport { 10.0.0.1 . 22 } accept",
    "meta l4proto . th dport { tcp . 22, udp . 53 } accept",
    "ct state { new, untracked } counter accept",
    "ct state != new accept",
    "ct status dnat accept",
    "limit rate over 100/second accept",
    "meter flood { ip saddr limit rate 100/second } accept",
    "tcp dport vmap { 22 : drop, 23-65535 : accept }",
]
IPTABLES_RULES = [
    "-p tcp --syn -m limit --limit 25/s",
    "-p tcp ! --syn",
    "-p tcp --tcp-flags ALL SYN",
    "-p tcp --dport 1024:",
    "-p tcp ! --dport 22",
    "-p tcp -m multiport --dports 22,80",
    "-p tcp --sport 1024:65535",
    "-s 0.0.0.0/1,128.0.0.0/1",
    "-d 192.0.2.1",
    "-p icmp --icmp-type 8",
    "-m pkttype --pkt-type multicast",
    "-m hashlimit --hashlimit-upto 100/s --hashlimit-name a",
    "-m connlimit --connlimit-upto 10",
    "-m recent --set",
]
CONNECTION_SCRIPT = """
    import json, socket, subprocess, sys
    from autoops.host import firewall

    def run(command):
        return subprocess.run(command, shell=True, check=True, capture_output=True, text=True)

    holder = subprocess.Popen(["unshare", "-n", "sh", "-c", "echo; exec cat"], stdin=-1, stdout=-1)
    holder.stdout.readline()
    peer = f"nsenter -t {holder.pid} -n"
    run(f'''set -e; ip link add wan type veth peer name peer netns {holder.pid}
        ip address add 192.0.2.1/24 dev wan; ip link set wan up
        {peer} sh -c "ip address add 192.0.2.2/24 dev peer; ip link set peer up"
        ip route add default via 192.0.2.2''')
    server = socket.create_server(("192.0.2.1", 45000))
    results = {}
    for command in sys.argv[1:]:
        run(f"nft flush ruleset; {command}")
        connect = f"{peer} bash -c ': </dev/tcp/192.0.2.1/45000' && echo allow || echo deny"
        state = firewall.read_state()
        real_policy = run(connect).stdout.strip()
        results[command] = real_policy, state.inbound_policies["IPv4"], state.forwarded_ports
    print(json.dumps(results))
"""


def load_rules_and_connect(host, commands):
    """Return the real policy, the reported policy and the forwarded ports for each command."""
    return json.loads(host.run_python(CONNECTION_SCRIPT, *commands))


def test_reported_policy_matches_real_connection(host):
    chain = "type filter hook input priority 0; ct state established accept"
    commands = [
        *(
            f"nft 'table inet t {{ chain c {{ {chain}; {rule}; reject with tcp reset; }}; }}'"
            for rule in NFT_RULES
        ),
        *(
            f"iptables -A INPUT -m state --state ESTABLISHED -j ACCEPT"
            f" && iptables -A INPUT {rule} -j ACCEPT"
            " && iptables -A INPUT -p tcp -j REJECT --reject-with tcp-reset"
            for rule in IPTABLES_RULES
        ),
    ]
    results = load_rules_and_connect(host, commands)
    assert {c: result for c, result in results.items() if result[0] != result[1]} == {}
    assert {result[0] for result in results.values()} == {"allow", "deny"}


def test_state_lists_dnat_forwarded_ports(host):
    chain = "table ip nat { chain c { type nat hook prerouting priority -100"
    commands = [
        f"nft '{chain}; tcp dport 5432 dnat to 10.0.0.2:5433; }}; }}'",
        f"nft '{chain}; dnat ip to tcp dport map {{ 5432 : 10.0.0.2 . 5433 }}; }}; }}'",
        (
            "iptables -t nat -N DOCKER; iptables -t nat -A PREROUTING -j DOCKER;"
            "iptables -t nat -A DOCKER -p tcp --dport 5432 -j DNAT --to 10.0.0.2:5433;"
            "iptables -t nat -A DOCKER -d 127.0.0.1 -p tcp --dport 81 -j DNAT --to 10.0.0.3"
        ),
    ]
    forwarded = [result[2] for result in load_rules_and_connect(host, commands).values()]
    assert forwarded == [["5432/tcp to 10.0.0.2:5433"]] * 3
