"""Reads, watches and writes the Windows Event Log."""

import sys
import threading
import time
from collections.abc import Callable, Generator, Sequence

import win32event

from autoops.errors import HostError
from autoops.host.types.systemlog import SystemLogBatch, SystemLogEvent
from autoops.host.windows import event_records, local_notify, scm
from autoops.host.windows.event_channels import EventLogChannel, drain_subscription
from autoops.host.windows.service_status import is_service_event
from autoops.model import Status

assert sys.platform == "win32"

LOG_NAME = "eventlog"
ACCESS_HINT = (
    "Check the channel's name, and run autoops elevated or in the group Event Log Readers."
)
BENIGN_EVENTS = (
    # Errors of Windows components that retry in another way.
    SystemLogEvent("Microsoft-Windows-DistributedCOM", "", id="10010"),
    SystemLogEvent("Microsoft-Windows-DistributedCOM", "", id="10016"),
    # Failed TLS handshakes, which any client can cause.
    *(SystemLogEvent("Schannel", "", id=number) for number in ("36874", "36887", "36888")),
    # Performance counters of software that has been removed.
    *(SystemLogEvent("Microsoft-Windows-Perflib", "", id=number) for number in ("1008", "1023")),
)

_RECENT_WINDOW_S = 600


def read_events(
    cursor: str | None,
    channels: Sequence[str],
    errors_only: bool,
    limit: int,
    services: Sequence[str],
) -> SystemLogBatch | None:
    del services  # a Windows service has no output in the Event Log
    return event_records.read_events(cursor, _open_channels(channels), errors_only, limit)


def watch_events(channels: Sequence[str], on_change: Callable[[], None]) -> Callable[[], None]:
    close_event = win32event.CreateEvent(None, True, False, None)
    change_event = win32event.CreateEvent(None, True, True, None)
    try:
        subscriptions = [
            channel.subscribe(change_event) for channel in _open_channels(channels).values()
        ]
    except HostError as error:
        raise OSError(str(error)) from None

    def listen() -> None:
        while win32event.WaitForMultipleObjects(
            [close_event, change_event], False, win32event.INFINITE
        ):
            win32event.ResetEvent(change_event)
            for subscription in subscriptions:
                drain_subscription(subscription)
            on_change()

    threading.Thread(target=listen, name="eventlog", daemon=True).start()
    return lambda: win32event.SetEvent(close_event)


def read_recent_lines(unit: str, limit: int, since: float) -> list[str]:
    """Return the errors logged by or about the service. Windows does not capture its output."""
    with scm.open_service(unit) as service:
        names = (unit, service.display_name if service else unit)
    lines: list[tuple[float, str]] = []
    for channel in _open_channels(("System", "Application")).values():
        for entry, record in event_records.read_latest_records(
            channel, max(since, time.time() - _RECENT_WINDOW_S)
        ):
            if record.is_error and is_service_event(names, record):
                lines.insert(0, (record.time, event_records.format_event_text(entry, record)))
    return [text for _, text in sorted(lines, key=lambda line: line[0])][-limit:]


def read_newest_first(
    until: float | None, channels: Sequence[str], errors_only: bool, limit: int
) -> Generator[tuple[float, SystemLogEvent]]:
    return event_records.merge_channels(_open_channels(channels), until, errors_only, limit)


def write_errors(source: str, messages: Sequence[str]) -> None:
    for message in messages:
        if not local_notify.write_system_log(Status.CRITICAL, message, source):
            raise HostError("cannot write to the Application log")


def _open_channels(channels: Sequence[str]) -> dict[str, EventLogChannel]:
    """Open each channel once. Windows ignores letter case, so `system` equals `System`."""
    names_by_casefold = {name.casefold(): name for name in reversed(channels)}
    return {name: EventLogChannel(name) for name in channels if name in names_by_casefold.values()}
