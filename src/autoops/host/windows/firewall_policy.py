"""The firewall settings that Group Policy imposes, from the registry keys of [MS-GPFAS]."""

import sys
from collections.abc import Mapping
lazy import winreg

from autoops.errors import HostError
from autoops.model import FrozenStruct

_POLICY_KEY = r"SOFTWARE\Policies\Microsoft\WindowsFirewall"
_PROFILES = ("Domain", "Private", "Public", "Standard")


class GroupPolicyOverrides(FrozenStruct, frozen=True):
    """The settings that Group Policy imposes. None leaves the local setting in force."""

    is_enabled: bool | None
    allows_by_default: bool | None
    blocks_all: bool
    """False does not undo the local setting."""
    local_rules_apply: bool


def get_overrides(profile: str, policy: Mapping[str, Mapping[str, int]]) -> GroupPolicyOverrides:
    """Return the overrides for `profile`.

    The administrative templates write only the profile Standard, which covers Private and Public.
    """
    if profile != "Domain" and policy.keys().isdisjoint(("Private", "Public")):
        profile = "Standard"
    values = policy.get(profile, {})
    enable_value, default_action = values.get("enablefirewall"), values.get("defaultinboundaction")
    return GroupPolicyOverrides(
        is_enabled=None if enable_value is None else bool(enable_value),
        # The values are the reverse of NET_FW_ACTION: 0 allows, and 1 blocks.
        allows_by_default=None if default_action is None else not default_action,
        blocks_all=bool(values.get("donotallowexceptions")),
        local_rules_apply=bool(values.get("allowlocalpolicymerge", 1)),
    )


def read_group_policy() -> dict[str, dict[str, int]]:
    """Return the DWORD values of each profile that has a key, by lowercase value name."""
    assert sys.platform == "win32"
    policy = {}
    for profile in _PROFILES:
        try:
            with winreg.OpenKey(
                winreg.HKEY_LOCAL_MACHINE, rf"{_POLICY_KEY}\{profile}Profile"
            ) as key:
                values = [winreg.EnumValue(key, i) for i in range(winreg.QueryInfoKey(key)[1])]
        except FileNotFoundError:
            continue
        except OSError as error:
            raise HostError(f"cannot read Group Policy: {error.strerror}") from None
        policy[profile] = {
            name.lower(): value
            for name, value, value_type in values
            if value_type == winreg.REG_DWORD
        }
    return policy
