"""`[drills]`."""

from typing import Self

from autoops.config.base import ConfigChoice, ConfigTable
from autoops.config.schedule import RecurringWindow
from autoops.units import MINUTE, Duration, Size, Timestamp


class DrillScope(ConfigChoice):
    CANARY = "canary"
    """A process, directory, log or filesystem that the drill creates, with its own limits."""
    HOST = "host"
    """The machine's own thresholds, and services with `drill = true`."""


class ServiceFaultName(ConfigChoice):
    KILL_SERVICE = "kill_service"
    HANG_SERVICE = "hang_service"
    BREAK_CONFIG = "break_config"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        name = str(value).strip().lower().replace("-", "_")
        return next((choice for choice in cls if choice.value == name), None)


class DrillsConfig(ConfigTable, frozen=True):
    scheduled: bool = False
    """Run the drill whose proof is oldest, on the `redteam` schedule."""
    scope: DrillScope = DrillScope.CANARY
    """The scope of scheduled drills."""
    cooldown: Duration = Duration(2 * MINUTE)
    """No scheduled drill starts this soon after any other drill."""
    max_memory: Size = Size(1_000_000_000)
    """The most memory that a drill in scope `host` may use. A drill that needs more is skipped."""
    max_disk: Size = Size(2_000_000_000)
    """The same limit for disk space, on the filesystem that contains the autoops home."""
    max_downtime: Duration = Duration(2 * MINUTE)
    """A service that is still down this long after the injection is restored."""
    window: RecurringWindow | None = None
    """The recurring period outside which no unattended drill touches a configured service."""
    service_faults: tuple[ServiceFaultName, ...] = ()
    """The faults that scheduled drills inject into services with `drill = true`."""

    def __post_init__(self) -> None:
        if self.max_downtime < 1:
            raise ValueError('max_downtime must be at least "1s"')
        if self.service_faults and not self.window:
            raise ValueError(
                'service_faults needs a window, such as { start = "0 3 * * sun", for = "2h" }'
            )
        if self.window and self.window.length <= self.max_downtime:
            raise ValueError(f"window must be longer than max_downtime ({self.max_downtime})")

    def is_window_open(self, now: Timestamp) -> bool:
        """Return whether a service drill that starts `now` ends its downtime within the window."""
        times = (now, Timestamp(now + self.max_downtime))
        return self.window is not None and all(map(self.window.is_active_at, times))
