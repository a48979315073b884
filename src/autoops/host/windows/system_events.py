"""Unexpected shutdowns, from the System log. Windows has no OOM killer: allocations fail."""

import sys
from contextlib import closing, suppress
from itertools import takewhile

from autoops.errors import HostError
from autoops.host.types.system_events import OomKill, ShutdownRecord
from autoops.model import Instant
lazy from autoops.host import systemlog

assert sys.platform == "win32"

_BUG_CHECK = ("Microsoft-Windows-WER-SystemErrorReporting", "1001")
_CRASH_EVENTS = (_BUG_CHECK, ("EventLog", "6008"), ("Microsoft-Windows-Kernel-Power", "41"))
_MAX_EVENT_COUNT = 5000


def find_last_shutdown(last_seen: Instant) -> ShutdownRecord | None:
    """Search the System log for crash events, which are logged early in the following boot."""
    with suppress(HostError):
        events = systemlog.read_newest_first(
            None, channels=("System",), errors_only=True, limit=_MAX_EVENT_COUNT
        )
        with closing(events):
            messages = {
                (event.source, event.id): event.message
                for _, event in takewhile(lambda entry: entry[0] > last_seen.wall, events)
            }
        lines = tuple(messages[key] for key in _CRASH_EVENTS if key in messages)
        cause = "a bug check" if _BUG_CHECK in messages else ""
        return ShutdownRecord(is_clean=not lines, cause=cause, last_lines=lines)
    return None


class OomMonitor:
    def read_kill_count(self) -> int:
        return 0

    def find_kernel_kills(self, kill_count: int) -> list[OomKill]:
        del kill_count
        return []

    def find_oomd_kills(self, since: float) -> list[OomKill]:
        del since
        return []

    def close(self) -> None:
        pass
