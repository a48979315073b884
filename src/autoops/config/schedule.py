"""`[schedule]` and `[[maintenance]]`: when cycles run, and when nothing is repaired."""

import re
from datetime import datetime
from typing import Self

lazy from cronsim import CronSim, CronSimError

from autoops.config.base import ConfigChoice, ConfigTable
from autoops.model import Cycle
from autoops.units import DAY, HOUR, MINUTE, Duration, Timestamp

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WEEKDAY_NAMES = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_WEEKDAY = f"[0-7]|{'|'.join(_WEEKDAY_NAMES)}"
_WEEKDAY_RANGE = re.compile(rf"(?i)({_WEEKDAY})-({_WEEKDAY})(?:/0*([1-9][0-9]?))?")


class CronExpression:
    """A five-field cron expression, in local time."""

    def __init__(self, text: str) -> None:
        self.text = text

    @classmethod
    def parse(cls, value: object) -> Self:
        fields = _MACROS.get(str(value).strip().lower(), str(value)).split()
        try:
            if len(fields) != 5:
                raise CronSimError(f"It needs five fields, or one of {', '.join(_MACROS)}")
            weekdays = ",".join(map(_expand_wrapping_range, fields[4].split(",")))
            cron = cls(" ".join([*fields[:4], weekdays]))
            cron.get_next_time(Timestamp(DAY))
        except (CronSimError, StopIteration) as error:
            problem = str(error) or "It matches no date"
            raise ValueError(
                f'"{value}" is not a cron expression like "0 3 * * *". {problem}'
            ) from None
        return cron

    def get_next_time(self, timestamp: Timestamp) -> Timestamp:
        # A naive time follows the machine's own daylight-saving rules; a fixed offset would not.
        start = datetime.fromtimestamp(timestamp)  # noqa: DTZ006
        return Timestamp(next(CronSim(self.text, start)).timestamp())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CronExpression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __str__(self) -> str:
        return self.text


def _expand_wrapping_range(term: str) -> str:
    """Return a weekday range such as `sat-sun` or `fri-mon` as a list, which cronsim accepts."""
    if not (match := _WEEKDAY_RANGE.fullmatch(term)):
        return term
    first, last = (
        int(day) if day.isdigit() else _WEEKDAY_NAMES.index(day.lower())
        for day in match.group(1, 2)
    )
    if first <= last:
        return term
    return ",".join(_WEEKDAY_NAMES[day % 7] for day in range(first, last + 8, int(match[3] or 1)))


class CycleTiming:
    """An interval such as `"6h"`, or a cron expression."""

    def __init__(self, rule: Duration | CronExpression) -> None:
        self.rule = rule

    @classmethod
    def parse(cls, value: object) -> Self:
        if re.search("[*@]", str(value)) or len(str(value).split()) == 5:
            return cls(CronExpression.parse(value))
        if (interval := Duration.parse(value)) < 1:
            raise ValueError('an interval must be at least "1s"')
        return cls(interval)

    def get_max_interval_s(self, now: Timestamp) -> float:
        """Return the longest scheduled time between two runs, which defines when one is overdue."""
        if isinstance(self.rule, Duration):
            return self.rule
        start = timestamp = self.rule.get_next_time(now)
        max_interval_s = 0.0
        while timestamp - start < 8 * DAY:
            previous, timestamp = timestamp, self.rule.get_next_time(timestamp)
            max_interval_s = max(max_interval_s, timestamp - previous)
        return max_interval_s

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CycleTiming) and self.rule == other.rule

    def __hash__(self) -> int:
        return hash(self.rule)

    def __str__(self) -> str:
        return f"every {self.rule}" if isinstance(self.rule, Duration) else f"at {self.rule}"


class ScheduleProfile(ConfigChoice):
    PRODUCTION = "production"
    TEST = "test"


_DEFAULT_INTERVALS_S = {
    ScheduleProfile.PRODUCTION: {
        Cycle.MONITORING: 5 * MINUTE,
        Cycle.DAILY_OPS: DAY,
        Cycle.INFRA: HOUR,
        Cycle.REDTEAM: HOUR,
    },
    ScheduleProfile.TEST: {
        Cycle.MONITORING: 60,
        Cycle.DAILY_OPS: 300,
        Cycle.INFRA: 600,
        Cycle.REDTEAM: 180,
    },
}


class ScheduleConfig(ConfigTable, frozen=True):
    """Overrides the profile's interval for each cycle."""

    monitoring: CycleTiming | None = None
    daily_ops: CycleTiming | None = None
    infra: CycleTiming | None = None
    redteam: CycleTiming | None = None

    def get_timing(self, cycle: Cycle, profile: ScheduleProfile) -> CycleTiming:
        configured: CycleTiming | None = getattr(self, cycle.replace("-", "_"))
        return configured or CycleTiming(Duration(_DEFAULT_INTERVALS_S[profile][cycle]))


class RecurringWindow(ConfigTable, frozen=True, rename={"length": "for"}):
    start: CronExpression
    length: Duration

    def is_active_at(self, timestamp: Timestamp) -> bool:
        return self.start.get_next_time(Timestamp(timestamp - self.length)) <= timestamp


class MaintenanceWindow(RecurringWindow, frozen=True):
    """A recurring pause."""

    subjects: tuple[str, ...] = ()
    """If empty, everything is paused."""
