"""Reads installed programs from the registry. Windows has no list of each program's files."""

import sys
import winreg
from collections.abc import Iterator
from contextlib import suppress

from autoops.errors import HostError
from autoops.host.types.packages import PackageFileRecord
from autoops.host.windows import scm
from autoops.host.windows.service_status import ScmState
from autoops.model import ChangeRecord
from autoops.units import Timestamp

assert sys.platform == "win32"

MAX_CHANGE_COUNT = 50

_UNINSTALL_KEY = r"SOFTWARE\Microsoft\Windows\CurrentVersion\Uninstall"
_FILETIME_EPOCH_OFFSET_S = 11_644_473_600  # from 1601-01-01 to 1970-01-01


def is_package_manager_running() -> bool:
    """Return whether Windows Installer is active, during which its service refuses to stop.

    Other installers cannot be detected. The installer's mutex is not used, because any user can
    create a mutex with that name.
    """
    with suppress(HostError), scm.require_service("msiserver") as installer:
        return installer.query_status().state is ScmState.RUNNING and not installer.accepts_stop()
    return False


def get_database_mtime_ns() -> int:
    return 0


def find_operation_start(since: float) -> float:
    """Windows Installer records no start time that is cheap to read."""
    return since


def list_recent_changes(since: float) -> list[ChangeRecord]:
    """Return the latest installs and upgrades, oldest first. A removal leaves no record."""
    views = (winreg.KEY_WOW64_64KEY, winreg.KEY_WOW64_32KEY)
    changes = {change for view in views for change in _read_registry_changes(view, since)}
    return sorted(changes, key=lambda change: change.at)[-MAX_CHANGE_COUNT:]


def list_package_files(root: str, since_ns: int) -> Iterator[PackageFileRecord]:
    del root, since_ns
    return iter(())


def _read_registry_changes(view: int, since: float) -> Iterator[ChangeRecord]:
    access = winreg.KEY_READ | view
    with (
        suppress(OSError),
        winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _UNINSTALL_KEY, 0, access) as uninstall_key,
    ):
        for index in range(winreg.QueryInfoKey(uninstall_key)[0]):
            with (
                suppress(OSError),
                winreg.OpenKey(
                    uninstall_key, winreg.EnumKey(uninstall_key, index), 0, access
                ) as key,
            ):
                timestamp = winreg.QueryInfoKey(key)[2] / 1e7 - _FILETIME_EPOCH_OFFSET_S
                if timestamp >= since:
                    name = str(winreg.QueryValueEx(key, "DisplayName")[0])
                    yield ChangeRecord(
                        Timestamp(timestamp), "package", name, f"installed or updated {name}"
                    )
