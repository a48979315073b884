"""The system's own log: the journal, or the Event Log."""

import sys
from collections.abc import Generator, Sequence
from contextlib import suppress

from autoops.errors import HostError
from autoops.host.types.systemlog import SystemLogBatch as SystemLogBatch
from autoops.host.types.systemlog import SystemLogEvent as SystemLogEvent

if sys.platform == "win32":
    from autoops.host.windows import systemlog as native
else:
    from autoops.host.linux import systemlog as native


LOG_NAME: str = native.LOG_NAME
"""`journal` or `eventlog`."""
ACCESS_HINT: str = native.ACCESS_HINT
"""The advice to show if the log cannot be read."""
watch_events = native.watch_events
"""Calls `on_change` from another thread when there may be new events, and returns a stop function.

`on_change` may block, to limit the rate of calls. Raises `OSError` if the log cannot be watched.
"""
write_errors = native.write_errors
"""Logs errors under the name `source`, so that a drill is handled like any other fault."""


def read_events(
    cursor: str | None,
    *,
    channels: Sequence[str],
    errors_only: bool,
    limit: int,
    services: Sequence[str] = (),
) -> SystemLogBatch | None:
    """Return up to `limit` events after `cursor`, oldest first, or None if the host has no log.

    With a missing or invalid cursor, return no events and a cursor at the end. If the cursor's own
    event no longer exists, continue from the nearest event. `errors_only` does not apply to the
    output of `services`. Raise `HostError` if this user may not read all of the log.
    """
    return native.read_events(cursor, channels, errors_only, limit, services)


def read_recent_lines(unit: str, limit: int, since: float) -> list[str]:
    """Return the last `limit` lines of a service's latest run, oldest first, or [] on an error.

    `since` is the wall-clock time at which that run began, or 0 if that is not known.
    """
    with suppress(HostError):
        return native.read_recent_lines(unit, limit, since)
    return []


def read_newest_first(
    until: float | None, *, channels: Sequence[str], errors_only: bool, limit: int
) -> Generator[tuple[float, SystemLogEvent]]:
    """Yield events with their wall-clock times, backwards from `until` or from the end.

    The caller must close the generator. It examines at most `limit` events; on Windows, the last
    `limit` of each channel. Raise `HostError` if there is no log, or if this user may not read it.
    """
    return native.read_newest_first(until, channels, errors_only, limit)


def is_benign(event: SystemLogEvent) -> bool:
    """Return whether healthy machines are known to log `event` as an error."""
    return any(
        event.source == benign_event.source
        and benign_event.id in ("", event.id)
        and benign_event.message in event.message
        for benign_event in native.BENIGN_EVENTS
    )
