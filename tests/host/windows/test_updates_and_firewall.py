"""Windows Update and Windows Firewall, on objects with their documented members."""

from datetime import UTC, datetime

import pytest

from autoops import codec
from autoops.errors import HostError
from autoops.host.types.firewall import InboundPolicy
from autoops.host.types.updates import UpdateStatus
from autoops.host.windows import firewall, updates
from autoops.model import Status
from autoops.tools.updates.check import evaluate_updates
from autoops.units import DAY

SEARCH_TIME = datetime(2025, 3, 1, 12, tzinfo=UTC)
DOMAIN, PRIVATE, PUBLIC = 1, 2, 4


def create_com_stub(**members):
    """Return a fake COM object. A member that takes an argument is given as a dict."""
    return lambda name, *index: members[name][index[0]] if index else members[name]


def create_update(
    title, category="cd5ffd1e-e932-4e3a-bf74-18bf0b1bbd83", severity=None, hidden=False
):
    return create_com_stub(
        Title=title,
        IsHidden=hidden,
        MsrcSeverity=severity,
        KBArticleIDs=["5000001"],
        Categories=[create_com_stub(CategoryID=category)],
    )


def build_update_status(*update_stubs, searched_at=SEARCH_TIME, reboot_reasons=()):
    update_status = updates.build_update_status(
        create_com_stub(ResultCode=2, Updates=update_stubs), searched_at, reboot_reasons
    )
    return codec.decode(codec.encode(update_status), UpdateStatus)


def test_security_updates_are_detected_by_category_or_severity():
    update_status = build_update_status(
        create_update("累積更新プログラム", "0FA1201D-4330-4FA8-8AE9-B877473B6441"),
        create_update("Sicherheitsupdate", severity="Critical"),
        create_update("Security dashboard refresh"),
        create_update("Unwanted", severity="Low", hidden=True),
        reboot_reasons=("Windows Update",),
    )

    report = evaluate_updates(update_status, 7 * DAY, SEARCH_TIME.timestamp() + DAY)

    assert [u.is_security for u in update_status.pending] == [True, True, False]
    assert (update_status.pending[0].version, update_status.held) == ("KB5000001", ("Unwanted",))
    assert [finding.kind for finding in report.findings] == ["security_updates", "reboot_needed"]


@pytest.mark.parametrize("searched_at", [None, datetime(1601, 1, 1, tzinfo=UTC), SEARCH_TIME])
def test_updates_without_recent_search_are_unknown(searched_at):
    report = evaluate_updates(
        build_update_status(searched_at=searched_at), 7 * DAY, SEARCH_TIME.timestamp() + 30 * DAY
    )

    assert report.status is Status.UNKNOWN


@pytest.mark.parametrize("result_code", [0, 3, 4, 5])
def test_update_search_failure_raises_host_error(result_code):
    with pytest.raises(HostError, match=f"result {result_code}"):
        updates.build_update_status(
            create_com_stub(ResultCode=result_code, Updates=[]), SEARCH_TIME, ()
        )


def create_rule(**members):
    string_members = (
        "ApplicationName",
        "ServiceName",
        "IcmpTypesAndCodes",
        "Interfaces",
        "Grouping",
    )
    defaults = {
        **dict.fromkeys((*string_members, "LocalAppPackageId", "LocalUserOwner")),
        **dict.fromkeys(("RemotePorts", "LocalAddresses", "RemoteAddresses"), "*"),
        **dict.fromkeys(("RemoteMachineAuthorizedList", "RemoteUserAuthorizedList")),
        "SecureFlags": 0,
        "Direction": 1,
        "Enabled": True,
        "Action": 1,
        "Profiles": 0x7FFF_FFFF,
        "Protocol": 6,
        "LocalPorts": "3389",
        "InterfaceTypes": "All",
    }
    return create_com_stub(**defaults | members)


def build_firewall_state(*rules, active_profiles=PUBLIC, group_policy=None, **public_settings):
    defaults = {
        "FirewallEnabled": True,
        "BlockAllInboundTraffic": False,
        "DefaultInboundAction": 0,
        "ExcludedInterfaces": None,
    }
    settings = {
        name: {DOMAIN: value, PRIVATE: value, PUBLIC: public_settings.get(name, value)}
        for name, value in defaults.items()
    }
    local_policy = create_com_stub(CurrentProfileTypes=active_profiles, Rules=rules, **settings)
    return firewall.build_state(local_policy, group_policy or {})


@pytest.mark.parametrize(
    ("rules", "public_settings", "policy"),
    [
        ([create_rule()], {}, InboundPolicy.DENY),
        ([], {"FirewallEnabled": False}, InboundPolicy.ALLOW),
        ([], {"DefaultInboundAction": 1}, InboundPolicy.ALLOW),
        ([], {"ExcludedInterfaces": ("Ethernet",)}, InboundPolicy.ALLOW),
        ([create_rule(LocalPorts="*")], {}, InboundPolicy.ALLOW),
        *(
            ([create_rule(LocalPorts="*", RemoteAddresses=addresses)], {}, policy)
            for addresses, policy in {
                "0.0.0.0/128.0.0.0,128.0.0.0/128.0.0.0": InboundPolicy.ALLOW,
                "1.0.0.0-255.255.255.255": InboundPolicy.ALLOW,
                "2000::/3": InboundPolicy.ALLOW,
                ",".join(f"{n}.0.0.0/8" for n in range(1, 224, 7)): InboundPolicy.ALLOW,
                "LocalSubnet,8.0.0.0/255.0.0.0,fe80::/64": InboundPolicy.DENY,
            }.items()
        ),
        ([create_rule(LocalPorts="*", Profiles=DOMAIN)], {}, InboundPolicy.DENY),
        ([create_rule(LocalPorts="*", ApplicationName=r"C:\app.exe")], {}, InboundPolicy.DENY),
        ([create_rule(LocalPorts="*", SecureFlags=2)], {}, InboundPolicy.DENY),
        ([create_rule(LocalPorts="*")], {"BlockAllInboundTraffic": True}, InboundPolicy.DENY),
        (
            [create_rule(LocalPorts="*"), create_rule(LocalPorts=None, Protocol=256, Action=0)],
            {},
            InboundPolicy.DENY,
        ),
    ],
)
def test_inbound_policy_combines_defaults_and_catch_all_rules(rules, public_settings, policy):
    assert build_firewall_state(*rules, **public_settings).inbound_policies == {"Public": policy}


@pytest.mark.parametrize(
    ("group_policy", "public_settings", "policy"),
    [
        ({"Public": {"enablefirewall": 0}}, {}, InboundPolicy.ALLOW),
        ({"Public": {"enablefirewall": 1}}, {"FirewallEnabled": False}, InboundPolicy.DENY),
        ({"Public": {"defaultinboundaction": 0}}, {}, InboundPolicy.ALLOW),
        ({"Public": {"defaultinboundaction": 1}}, {"DefaultInboundAction": 1}, InboundPolicy.DENY),
        ({"Public": {"donotallowexceptions": 1}}, {"DefaultInboundAction": 1}, InboundPolicy.DENY),
        ({"Public": {"disablenotifications": 1}}, {"FirewallEnabled": False}, InboundPolicy.ALLOW),
        ({"Domain": {"enablefirewall": 0}}, {}, InboundPolicy.DENY),
        ({"Standard": {"enablefirewall": 0}}, {}, InboundPolicy.ALLOW),
        ({"Standard": {"enablefirewall": 0}, "Private": {}}, {}, InboundPolicy.DENY),
    ],
)
def test_group_policy_overrides_local_settings(group_policy, public_settings, policy):
    state = build_firewall_state(group_policy=group_policy, **public_settings)

    assert state.inbound_policies == {"Public": policy}


def test_local_block_rule_without_policy_merge_is_ignored():
    group_policy = {"Public": {"allowlocalpolicymerge": 0, "defaultinboundaction": 0}}

    state = build_firewall_state(create_rule(LocalPorts="*", Action=0), group_policy=group_policy)

    assert state.inbound_policies == {"Public": InboundPolicy.ALLOW}


def test_ipsec_condition_change_is_drift():
    authenticated_rule = create_rule(
        SecureFlags=2, RemoteMachineAuthorizedList="O:LSD:(A;;CC;;;S-1-5-21-1-2-3-4)"
    )

    variants = (authenticated_rule, create_rule(SecureFlags=2), create_rule())

    assert len({build_firewall_state(variant).rules for variant in variants}) == 3


def test_inbound_policy_is_evaluated_per_active_profile():
    state = build_firewall_state(active_profiles=PRIVATE | PUBLIC, FirewallEnabled=False)

    assert state.inbound_policies == {"Private": InboundPolicy.DENY, "Public": InboundPolicy.ALLOW}


def test_no_active_profile_raises_host_error():
    with pytest.raises(HostError, match="no active profile"):
        build_firewall_state(active_profiles=0)


def test_automatic_rule_changes_are_not_drift():
    def create_browser_rule(version):
        return create_rule(ApplicationName=rf"C:\Program Files\Browser\{version}\browser.exe")

    before = build_firewall_state(create_rule(), create_browser_rule("120.0.1.5"))
    ignored_rules = (
        create_rule(Direction=2, LocalPorts="1"),
        create_rule(Enabled=False, LocalPorts="2"),
    )
    store_app = create_rule(LocalPorts="*", LocalAppPackageId="S-1-15-2-1")

    after = build_firewall_state(
        create_browser_rule("121.0.2.11"),
        *ignored_rules,
        store_app,
        create_rule(),
        active_profiles=PRIVATE,
    )

    assert after.rules == before.rules


def test_new_rule_or_inactive_profile_change_is_drift():
    before = set(build_firewall_state().rules)

    with_new_rule = build_firewall_state(create_rule(Profiles=PUBLIC))
    with_public_off = build_firewall_state(active_profiles=DOMAIN, FirewallEnabled=False)

    assert set(with_new_rule.rules) - before == {"allow Public tcp port 3389"}
    assert set(with_public_off.rules) - before == {"profile Public: off"}
