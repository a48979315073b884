"""The Application log, and a message box in each session. Neither raises an error."""

import ctypes
import sys
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, WORD

from autoops.host.windows import api
from autoops.host.windows.watchdog import WATCHDOG
from autoops.model import Status

assert sys.platform == "win32"

EVENT_ID = 1

_EVENT_TYPE = {Status.CRITICAL: 0x1, Status.WARNING: 0x2, Status.UNKNOWN: 0x2, Status.OK: 0x4}
_MAX_EVENT_CHARS = 15_000  # ReportEvent takes 31,839 UTF-16 units, and a character may need two
_MAX_MESSAGE_CHARS = 1000
_ACTIVE, _DISCONNECTED = 0, 4  # WTS_CONNECTSTATE_CLASS
_MESSAGE_BOX_STYLE = 0x30 | 0x4_0000  # MB_ICONWARNING and MB_TOPMOST

_register_event_source = api.bind_function(
    "advapi32", "RegisterEventSourceW", HANDLE, LPCWSTR, LPCWSTR
)
_deregister_event_source = api.bind_function("advapi32", "DeregisterEventSource", BOOL, HANDLE)
_report_event = api.bind_function(
    "advapi32", "ReportEventW", BOOL, HANDLE, WORD, WORD, DWORD, LPVOID, WORD, DWORD, LPVOID, LPVOID
)


class _Session(ctypes.Structure):
    _fields_ = (("id", DWORD), ("station", LPCWSTR), ("state", ctypes.c_int))


def write_system_log(severity: Status, text: str, source: str = "autoops") -> bool:
    """Return whether the log accepted `text`. The logs check skips the source `autoops`."""
    if not (event_source := _register_event_source(None, source)):
        return False
    strings = (LPCWSTR * 1)(text[:_MAX_EVENT_CHARS].replace("\0", " "))
    try:
        return bool(
            _report_event(
                event_source, _EVENT_TYPE[severity], 0, EVENT_ID, None, 1, 0, strings, None
            )
        )
    finally:
        _deregister_event_source(event_source)


def notify_supervisor(state: str) -> None:
    """Reset autoops's own watchdog for any `state`: the Task Scheduler takes no notifications."""
    del state
    WATCHDOG.reset_timer()


def notify_desktop(title: str, body: str) -> None:
    """Show a message box to each logged-in user, even from session 0, without waiting."""
    send_message = api.bind_function(
        *("wtsapi32", "WTSSendMessageW", BOOL, HANDLE, DWORD),
        *(LPVOID, DWORD, LPVOID, DWORD, DWORD, DWORD, LPVOID, BOOL),
    )
    caption, text = (
        _encode_with_length(f"autoops: {title}"[:200]),
        _encode_with_length(body[:_MAX_MESSAGE_CHARS] or title),
    )
    for session in _list_session_ids():
        send_message(
            None, session, *caption, *text, _MESSAGE_BOX_STYLE, 0, ctypes.byref(DWORD()), False
        )


def _encode_with_length(text: str) -> tuple[bytes, int]:
    encoded = text.replace("\0", " ").encode("utf-16-le", errors="replace")
    return encoded + b"\0\0", len(encoded)


def _list_session_ids() -> list[int]:
    """Return the user sessions, including disconnected ones. Session 0 has only services."""
    enumerate_sessions = api.bind_function(
        "wtsapi32", "WTSEnumerateSessionsW", BOOL, HANDLE, DWORD, DWORD, LPVOID, LPVOID
    )
    sessions, count = ctypes.POINTER(_Session)(), DWORD()
    if not enumerate_sessions(None, 0, 1, ctypes.byref(sessions), ctypes.byref(count)):
        return []
    try:
        return [
            s.id for s in sessions[: count.value] if s.id and s.state in (_ACTIVE, _DISCONNECTED)
        ]
    finally:
        api.bind_function("wtsapi32", "WTSFreeMemory", None, LPVOID)(sessions)
