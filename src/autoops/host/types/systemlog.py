"""Events of the systemd journal or the Windows Event Log."""

from autoops.model import FrozenStruct


class SystemLogEvent(FrozenStruct, frozen=True):
    source: str
    """The syslog identifier, or the Event Log provider."""
    message: str
    unit: str = ""
    """The systemd unit, or the Event Log channel."""
    id: str = ""
    """The journal's MESSAGE_ID, or the event id."""
    aliases: tuple[str, ...] = ()
    time: float = 0.0
    """The wall-clock time of the event; 0 if unknown."""
    is_below_error: bool = False
    """The journal priority is warning or lower."""
    is_container_output: bool = False
    """The `journald` log driver of Docker or Podman wrote the event."""


class SystemLogBatch(FrozenStruct, frozen=True):
    events: tuple[SystemLogEvent, ...]
    cursor: str
    """Where the next read starts. The format is platform-specific."""
    has_more: bool = False
    """The read stopped at its limit."""
