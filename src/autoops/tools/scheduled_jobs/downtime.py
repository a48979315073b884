"""The periods in which no job could start: sleep, a shutdown, or a step of the clock."""

from autoops.model import FrozenStruct, Instant
from autoops.units import HOUR, MINUTE

_MAX_CLOCK_DRIFT_S = 5.0
_MIN_BOOT_DURATION_S, _MAX_BOOT_DURATION_S = MINUTE, 30 * MINUTE
"""cron and the timers start some time after the kernel."""
_MAX_REPEATED_S = 3 * HOUR
"""After a backward step of up to this much, cron does not run a job again; see cron(8)."""
_MAX_PERIOD_COUNT = 400

type Period = tuple[float, float]


class Downtime(FrozenStruct, frozen=True):
    observed_at: Instant
    suspended_s: float
    """How long the machine had slept since its boot, at `observed_at`."""
    periods: tuple[Period, ...] = ()
    """Disjoint and in order. Each starts at the last observation before the interruption."""

    def advance(self, now: Instant, suspended_s: float) -> Downtime:
        """Return the record with any interruption since the last observation."""
        previous, periods = self.observed_at, self.periods
        awake_s = now.seconds_since(previous) - (suspended_s - self.suspended_s)
        if now.wall < previous.wall - _MAX_CLOCK_DRIFT_S:
            periods = tuple((start, min(end, now.wall)) for start, end in periods)
            period = (now.wall, min(previous.wall, now.wall + _MAX_REPEATED_S))
        elif now.boot_id != previous.boot_id:
            booted_at = now.wall - now.uptime_s
            # A container has the uptime of its host, and sleep may have followed the boot.
            is_end_known = booted_at > previous.wall and suspended_s <= _MAX_CLOCK_DRIFT_S
            end = min(now.wall, booted_at + _MAX_BOOT_DURATION_S) if is_end_known else now.wall
            period = (previous.wall, max(end, booted_at + _MIN_BOOT_DURATION_S))
        elif now.wall - previous.wall - awake_s > _MAX_CLOCK_DRIFT_S:
            period = (previous.wall, now.wall)
        else:
            return Downtime(now, suspended_s, periods)
        return Downtime(now, suspended_s, _merge_periods([*periods, period]))

    def find_period(self, timestamp: float, within_s: float = 0) -> Period | None:
        """Return the first period that contains `timestamp`, or starts `within_s` after it."""
        return next(((s, e) for s, e in self.periods if s - within_s <= timestamp <= e), None)

    def get_awake_s(self, since: float) -> float:
        """Return the time from `since` to the last observation, without the periods."""
        now = self.observed_at.wall
        return now - since - sum(max(0, min(e, now) - max(s, since)) for s, e in self.periods)


def _merge_periods(periods: list[Period]) -> tuple[Period, ...]:
    merged: list[Period] = []
    for start, end in sorted((float(start), float(end)) for start, end in periods if start < end):
        # Adjacent periods stay separate, because each is one interruption.
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return tuple(merged[-_MAX_PERIOD_COUNT:])
