"""The firewall check against real nftables, iptables and ufw."""

import pytest

from tests.support.host_checks import list_finding_kinds, run_check

pytestmark = pytest.mark.host


def test_firewall_check_reports_effective_kernel_policy(host):
    def get_policy():
        details = run_check(host, "firewall")["details"]
        return details["inbound"]["IPv4"], details["managers"]

    host.run_shell("useradd -m ann")
    assert get_policy() == ("allow", [])
    assert "only root" in run_check(host, "firewall", user="ann")["summary"]
    host.run_shell("""
        nft add table inet t
        nft add chain inet t in '{ type filter hook input priority 0; }'
        nft add set inet t ports '{ type inet_service; elements = { 22 }; }'
        nft add rule inet t in ct state established,related accept
        nft add rule inet t in tcp dport @ports counter accept
        nft add rule inet t in counter reject
    """)
    assert get_policy() == ("deny", ["nftables"])
    assert "+nft inet t in: tcp dport @ports" in str(run_check(host, "firewall")["findings"])
    host.run_cli("accept", "firewall")
    host.run_shell("curl -s 127.0.0.1 || true; nft insert rule inet t in ip saddr 192.0.2.9 drop")
    assert list_finding_kinds(run_check(host, "firewall")) == []
    host.run_shell("nft add element inet t ports '{ 23 }'")
    assert list_finding_kinds(run_check(host, "firewall")) == ["firewall_changed"]
    host.run_shell("nft flush ruleset; iptables -A INPUT -j DROP")
    assert get_policy() == ("deny", ["iptables"])
    host.run_shell("iptables -F")
    assert get_policy() == ("allow", [])
    host.run_shell("ufw --force enable")
    assert get_policy() == ("deny", ["ufw"])
    host.run_shell("ufw default allow incoming")
    assert get_policy() == ("allow", ["ufw"])
    host.run_shell("iptables-legacy -A INPUT -j DROP")
    assert get_policy() == ("deny", ["iptables", "ufw"])
