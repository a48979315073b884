"""Reads pending updates from the cache of the Windows Update Agent."""

import sys
from datetime import UTC, datetime
lazy import winreg

from autoops.errors import HostError
from autoops.host.types.updates import PackageUpdate, UpdateStatus
from autoops.host.windows import com
from autoops.units import MINUTE, Timestamp

_SEARCH_CRITERIA = "IsInstalled=0 and Type='Software' and BrowseOnly=0"
_SUCCEEDED = 2  # orcSucceeded; a search that had errors may have left updates out
_SECURITY_CATEGORY_ID = "0fa1201d-4330-4fa8-8ae9-b877473b6441"  # its name is translated
_REBOOT_PENDING_KEY = (
    r"SOFTWARE\Microsoft\Windows\CurrentVersion\Component Based Servicing\RebootPending"
)
_SETTINGS_LOCATION = "Settings > Windows Update"


def read_update_status() -> UpdateStatus | None:
    return com.query_in_child_process(__name__, UpdateStatus, 6 * MINUTE)


def build_update_status(
    result: com.ComObject, searched_at: object, reboot_reasons: tuple[str, ...]
) -> UpdateStatus:
    """Convert `result`, an ISearchResult. `searched_at` is the last online search, in UTC."""
    if (result_code := result("ResultCode")) != _SUCCEEDED:
        raise HostError(f"the search ended with result {result_code}; see {_SETTINGS_LOCATION}")
    updates = list(result("Updates"))
    refreshed_at = None
    if isinstance(searched_at, datetime) and searched_at.year > 2000:  # "never" is a date long ago
        refreshed_at = Timestamp(searched_at.replace(tzinfo=UTC).timestamp())
    return UpdateStatus(
        "windows-update",
        refreshed_at,
        pending=tuple(_parse_update(update) for update in updates if not update("IsHidden")),
        held=tuple(update("Title") for update in updates if update("IsHidden")),
        reboot_reasons=reboot_reasons,
        refresh_hint=f"check for updates in {_SETTINGS_LOCATION}",
        install_hint=f"install them in {_SETTINGS_LOCATION}",
    )


def _parse_update(update: com.ComObject) -> PackageUpdate:
    categories = {category("CategoryID").lower() for category in update("Categories")}
    articles = ", ".join(f"KB{number}" for number in update("KBArticleIDs"))
    is_security = _SECURITY_CATEGORY_ID in categories or bool(update("MsrcSeverity"))
    return PackageUpdate(update("Title"), articles, is_security)


def _query_update_agent() -> UpdateStatus:
    searcher = com.ComObject.create("Microsoft.Update.Session")("CreateUpdateSearcher")
    searcher.set_property("Online", False)
    results = com.ComObject.create("Microsoft.Update.AutoUpdate")("Results")
    searched_at = results("LastSearchSuccessDate")
    reasons = {
        "Windows Update": com.ComObject.create("Microsoft.Update.SystemInfo")("RebootRequired"),
        "Windows components": _is_servicing_reboot_pending(),
    }
    reboot_reasons = tuple(reason for reason, is_required in reasons.items() if is_required)
    return build_update_status(searcher("Search", _SEARCH_CRITERIA), searched_at, reboot_reasons)


def _is_servicing_reboot_pending() -> bool:
    assert sys.platform == "win32"
    try:
        access = winreg.KEY_READ | winreg.KEY_WOW64_64KEY
        winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _REBOOT_PENDING_KEY, access=access).Close()
    except FileNotFoundError:
        return False
    return True


if __name__ == "__main__":
    com.write_query_result("Windows Update", _query_update_agent)
