"""Reads how earlier boots ended from the journal, wtmp, pstore and the watchdog device."""

import re
from contextlib import suppress
from pathlib import Path

from autoops.errors import HostError
from autoops.host import commands
from autoops.host.linux.journal_query import JournalEntry, query_journal
from autoops.host.types.system_events import ShutdownRecord
from autoops.model import Instant
from autoops.units import HOUR

_MAX_BOOT_COUNT, _MAX_LINE_COUNT, _MAX_LINE_LENGTH = 5, 10, 300
# From systemd's sd-messages.h.
_SHUTDOWN_MESSAGE_ID = "98268866d1d54a499c4e98921d93bc40"
_JOURNAL_STOP_MESSAGE_ID = "d93fb3c9c24d451a97cea615ce59c00b"
_SHUTDOWN_MATCHES = (
    *("_PID=1", "UNIT=sysinit.target", "JOB_TYPE=stop", "+"),
    *("_UID=0", f"MESSAGE_ID={_SHUTDOWN_MESSAGE_ID}"),
)
_MAX_SHUTDOWN_DURATION_S = HOUR
"""A shutdown that began longer before the boot ended was cancelled, or was a soft reboot."""
_PSTORE_DIRECTORIES = (Path("/sys/fs/pstore"), Path("/var/lib/systemd/pstore"))
_KERNEL_FAILURE = re.compile(r"Kernel panic.*|BUG: .*|Oops: .*")
_WATCHDOG_DIRECTORY = Path("/sys/class/watchdog")
_WDIOF_CARDRESET = 0x20
_WTMP_FILES = (Path("/var/log/wtmp"), Path("/var/log/wtmp.db"))


def find_last_shutdown(last_seen: Instant) -> ShutdownRecord | None:
    """Return the latest unclean shutdown since `last_seen`, or else a clean one.

    Return None if the system has no record of those boots.
    """
    shutdown = _read_journal(last_seen) or _read_wtmp(last_seen)
    if shutdown and shutdown.is_clean:
        return shutdown
    pstore_lines = _read_pstore(last_seen.wall)
    last_lines = shutdown.last_lines if shutdown else ()
    failures = _KERNEL_FAILURE.findall("\n".join((*last_lines, *pstore_lines)))
    cause = failures[-1] if failures else "a watchdog reset" if _was_reset_by_watchdog() else ""
    if not (shutdown or cause):
        return None
    last_entry_at = shutdown.last_entry_at if shutdown else None
    return ShutdownRecord(False, cause, last_entry_at, last_lines, pstore_lines)


def _read_journal(last_seen: Instant) -> ShutdownRecord | None:
    shutdown = None
    for offset in range(1, _MAX_BOOT_COUNT + 1):
        boot_option = f"--boot=-{offset}"
        # `--system` returns nothing without access. User entries alone would never show a shutdown.
        if not (entries := query_journal("--system", boot_option, limit=_MAX_LINE_COUNT)):
            break
        last_entry = entries[-1]
        is_last_seen = last_entry.fields.get("_BOOT_ID", "").startswith(last_seen.boot_id)
        if not is_last_seen and last_entry.timestamp < last_seen.wall:
            break
        # On a full disk, the journal may have ended long before a shutdown that wtmp recorded.
        is_clean = _has_shut_down(boot_option, entries) or (
            offset == 1 and _read_wtmp(last_seen) == ShutdownRecord(is_clean=True)
        )
        if not is_clean:
            return ShutdownRecord(
                False, "", last_entry.timestamp, tuple(map(_format_entry, entries))
            )
        shutdown = ShutdownRecord(is_clean=True)
        if is_last_seen:
            break
    return shutdown


def _has_shut_down(boot_option: str, last_entries: list[JournalEntry]) -> bool:
    """Return whether the boot ended in an orderly shutdown.

    journald stops last, but it may stop writing to a separate /var before that.
    """
    if last_entries[-1].fields.get("MESSAGE_ID") == _JOURNAL_STOP_MESSAGE_ID:
        return True
    shutdown_entries = query_journal("--system", boot_option, *_SHUTDOWN_MATCHES, limit=1)
    return any(
        last_entries[-1].timestamp - entry.timestamp < _MAX_SHUTDOWN_DURATION_S
        for entry in shutdown_entries
    )


def _format_entry(entry: JournalEntry) -> str:
    source = entry.fields.get("SYSLOG_IDENTIFIER") or entry.fields.get("_COMM", "unknown")
    return f"{source}: {entry.message}"[:_MAX_LINE_LENGTH]


def _read_wtmp(last_seen: Instant) -> ShutdownRecord | None:
    """Read wtmp, for hosts with a volatile journal. Two boot records in a row mean a crash."""
    with suppress(HostError, OSError):
        if any(path.exists() and path.stat().st_mtime > last_seen.wall for path in _WTMP_FILES):
            output = commands.run(["last", "-x", "reboot", "shutdown"], timeout_s=10).stdout
            match [line.partition(" ")[0] for line in output.splitlines()]:
                case ["reboot", "reboot" | "shutdown" as previous, *_]:
                    return ShutdownRecord(is_clean=previous == "shutdown")
    return None


def _read_pstore(since: float) -> tuple[str, ...]:
    """Return the lines about a kernel failure that were saved after `since`."""
    lines: dict[str, None] = {}
    for path in (path for root in _PSTORE_DIRECTORIES for path in sorted(root.rglob("dmesg*"))):
        with suppress(OSError):
            if path.stat().st_mtime > since:
                failures = _KERNEL_FAILURE.findall(path.read_text(errors="replace"))
                lines |= dict.fromkeys(failure[:_MAX_LINE_LENGTH] for failure in failures)
    return tuple(lines)[-_MAX_LINE_COUNT:]


def _was_reset_by_watchdog() -> bool:
    for path in _WATCHDOG_DIRECTORY.glob("*/bootstatus"):
        with suppress(OSError, ValueError):
            if int(path.read_text()) & _WDIOF_CARDRESET:
                return True
    return False
