"""The update status that apt, dnf or Windows Update reports."""

import msgspec

from autoops.model import FrozenStruct
from autoops.units import Timestamp


class PackageUpdate(FrozenStruct, frozen=True):
    name: str
    version: str
    is_security: bool = msgspec.field(default=False, name="security")


class UpdateStatus(FrozenStruct, frozen=True):
    manager: str
    refreshed_at: Timestamp | None
    """When the list of available updates was last fetched; None if it never was."""
    pending: tuple[PackageUpdate, ...] = ()
    held: tuple[str, ...] = ()
    """Available updates that an upgrade would skip: held, hidden or blocked."""
    phased: tuple[str, ...] = ()
    """Updates in a gradual rollout that has not reached this machine yet."""
    reboot_reasons: tuple[str, ...] = ()
    """The updates that take effect only after a reboot; empty if none is known."""
    refresh_hint: str = ""
    install_hint: str = ""
    reboot_error: str = ""
    """Why it is unknown whether a reboot is needed; empty if that is known."""
