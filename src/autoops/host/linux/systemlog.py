"""Reads the journal. It is open only during a read, since mapped files count as our memory."""

import os
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from autoops.errors import HostError, format_error
from autoops.host import commands
from autoops.host.linux.directory_events import DirectoryWatcher
from autoops.host.types.systemlog import SystemLogBatch, SystemLogEvent
lazy from autoops.host.linux.sdjournal import SystemdJournal

assert sys.platform == "linux"

LOG_NAME = "journal"
ACCESS_HINT = "Run autoops as root, or add its user to the group systemd-journal."
BENIGN_EVENTS = (
    # Firmware and virtual hardware, at every boot.
    SystemLogEvent("kernel", "ACPI BIOS Error (bug)"),
    SystemLogEvent("kernel", "ACPI Error:"),
    SystemLogEvent("kernel", "SMBus base address uninitialized"),
    SystemLogEvent("kernel", "SMBus Host Controller not enabled"),
    SystemLogEvent("kernel", "Assuming drive cache: write through"),
    SystemLogEvent("kernel", "disabled by BIOS"),
    SystemLogEvent("gdm-password]", "gkr-pam: unable to locate daemon control file"),
)

_JOURNAL_ROOTS = ("/run/log/journal", "/var/log/journal")
_UNIT_DIRECTORIES = ("/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system")
_ERROR_PRIORITY_MATCHES = tuple(f"PRIORITY={priority}" for priority in range(4))
_ARCHIVE_MARGIN_S = 60
_START_TIME_MARGIN_S = 1.0
"""systemd records a start time after the spawn, when the process may already have logged."""


def read_events(
    cursor: str | None,
    channels: Sequence[str],
    errors_only: bool,
    limit: int,
    services: Sequence[str],
) -> SystemLogBatch | None:
    """Read after `cursor`, which is the time of an earlier read, a space and a journal cursor."""
    del channels
    started_at = int(time.time())
    time_text, _, journal_cursor = (cursor or "").partition(" ")
    since = int(time_text) if time_text.isdecimal() else started_at
    journal = _open_log(since - _ARCHIVE_MARGIN_S)
    if journal is None:
        return None
    with closing(journal):
        end_cursor = journal.get_last_cursor()
        events = []
        if errors_only:
            journal.add_disjunction(
                [*_ERROR_PRIORITY_MATCHES, *_build_service_terms(journal, services)]
            )
        if time_text.isdecimal() and journal.seek(journal_cursor):
            while journal.next():
                # The first entry is the cursor's own only if that still exists and matches.
                if journal.is_at_cursor(journal_cursor):
                    continue
                events.append(_read_event(journal))
                end_cursor = journal.get_cursor()
                if len(events) == limit:
                    return SystemLogBatch(tuple(events), f"{since} {end_cursor}", has_more=True)
    return SystemLogBatch(
        tuple(events), f"{since if end_cursor == journal_cursor else started_at} {end_cursor}"
    )


def watch_events(channels: Sequence[str], on_change: Callable[[], None]) -> Callable[[], None]:
    """Watch the journal directories. journald truncates a file after writing to trigger inotify."""
    del channels
    if not _list_journal_directories():
        raise FileNotFoundError("this host has no journal")

    def add_watches() -> None:
        for directory in (*_JOURNAL_ROOTS, *_list_journal_directories()):
            watcher.watch(directory)

    def handle_change(paths: set[str] | None) -> None:
        if paths is None or any(os.path.dirname(path) in _JOURNAL_ROOTS for path in paths):
            add_watches()  # early in a boot, the journal moves from /run to /var
        on_change()

    watcher = DirectoryWatcher(handle_change)
    add_watches()
    return watcher.close


def read_recent_lines(unit: str, limit: int, since: float) -> list[str]:
    journal = _open_log(since - _ARCHIVE_MARGIN_S)
    if journal is None:
        return []
    lines: list[str] = []
    invocation_ids: set[str] = set()
    with closing(journal):
        journal.add_matches(f"_SYSTEMD_UNIT={unit}", f"_SYSTEMD_UNIT={unit}.service")
        journal.seek_end()
        while len(lines) < limit and journal.previous():
            if invocation_id := journal.get_field("_SYSTEMD_INVOCATION_ID"):
                invocation_ids.add(invocation_id)
            if len(invocation_ids) > 1 or journal.get_timestamp() < since - _START_TIME_MARGIN_S:
                break
            lines += reversed(journal.get_field("MESSAGE").splitlines())
    return lines[:limit][::-1]


def read_newest_first(
    until: float | None, channels: Sequence[str], errors_only: bool, limit: int
) -> Generator[tuple[float, SystemLogEvent]]:
    del channels
    journal = _open_log(since=0)
    if journal is None:
        raise HostError("this host has no journal")
    with closing(journal):
        journal.add_matches(*(_ERROR_PRIORITY_MATCHES if errors_only else ()))
        if until is None:
            journal.seek_end()
        else:
            journal.seek_time(until)
        for _ in range(limit):
            if not journal.previous():
                return
            yield journal.get_timestamp(), _read_event(journal)


def write_errors(source: str, messages: Sequence[str]) -> None:
    result = commands.run(
        ["systemd-cat", f"--identifier={source}", "--priority=err"],
        stdin="".join(f"{message}\n" for message in messages).encode(),
        timeout_s=10,
    )
    result.require_success("cannot write to the journal")


def _read_event(journal: SystemdJournal) -> SystemLogEvent:
    return SystemLogEvent(
        journal.get_field("SYSLOG_IDENTIFIER") or journal.get_field("_COMM"),
        journal.get_field("MESSAGE"),
        # A message from systemd about a unit is attributed to that unit.
        journal.get_field("UNIT") or journal.get_field("_SYSTEMD_UNIT"),
        journal.get_field("MESSAGE_ID"),
        time=journal.get_timestamp(),
        is_below_error=journal.get_field("PRIORITY") not in ("0", "1", "2", "3"),
        is_container_output=bool(journal.get_field("CONTAINER_ID")),
    )


def _build_service_terms(journal: SystemdJournal, services: Sequence[str]) -> Iterator[str]:
    """Yield the journal matches for the output of `services` and of their template instances."""
    for service in services:
        unit = f"{service.removesuffix('.service')}.service"
        yield f"_SYSTEMD_UNIT={unit}"
        for directory in _UNIT_DIRECTORIES:  # an alias is a link to the unit's file
            with suppress(OSError):
                yield f"_SYSTEMD_UNIT={os.path.basename(os.readlink(f'{directory}/{unit}'))}"
    # Not by `_SYSTEMD_SLICE`, which the entries of a short-lived process lack.
    templates = tuple(f"{service.removesuffix('.service')}@" for service in services)
    for unit in journal.list_values("_SYSTEMD_UNIT") if templates else ():
        if unit.startswith(templates):
            yield f"_SYSTEMD_UNIT={unit}"


def _open_log(since: float) -> SystemdJournal | None:
    """Open the journal without the files archived before `since`, or return None if none exists.

    A host may have hundreds of archived files, and libsystemd maps each open file.
    """
    files = _list_journal_files(since)
    if not files:
        return None
    with suppress(HostError):
        journal = SystemdJournal(files)
        if files == _list_journal_files(since):
            return journal
        journal.close()
    return SystemdJournal()  # a file was rotated or is corrupt, which this mode tolerates


def _list_journal_files(since: float) -> list[str]:
    """Return the journal files. Raise `HostError` if one is unreadable.

    libsystemd silently skips such files, so the log would appear to have no errors.
    """
    paths = []
    try:
        for directory in _list_journal_directories():
            for name in sorted(os.listdir(directory)):
                path = f"{directory}/{name}"
                with suppress(FileNotFoundError):
                    if name.endswith((".journal", ".journal~")) and (
                        "@" not in name or os.stat(path).st_ctime >= since
                    ):
                        os.close(os.open(path, os.O_RDONLY))
                        paths.append(path)
    except OSError as error:
        raise HostError(format_error(error)) from None
    return paths


def _list_journal_directories() -> list[str]:
    try:
        machine_id = Path("/etc/machine-id").read_text().strip()
    except OSError:
        return []
    directories: list[str] = []
    for root in _JOURNAL_ROOTS if machine_id else ():
        with suppress(OSError):
            # A unit with `LogNamespace=NAME` logs to the directory `MACHINE.NAME`.
            names = sorted(
                name for name in os.listdir(root) if name.partition(".")[0] == machine_id
            )
            directories += (f"{root}/{name}" for name in names)
    return directories
