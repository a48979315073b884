"""Decides when a job's next run is due, given its schedule and the machine's downtime."""

import time
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache

lazy from cronsim import CronSim

from autoops.model import FrozenStruct
from autoops.tools.scheduled_jobs.downtime import Downtime
from autoops.units import DAY, HOUR

MAX_INTERRUPTION_COUNT = 3
"""A job that this many interruptions in a row have prevented is reported."""
_MIN_INTERRUPTED_S = 2 * DAY
"""A few short sessions on one day are no reason to report a frequent job."""
_EARLY_START_S = 2.0

type Calendar = Callable[[int], float | None]
"""Returns the first scheduled time after a timestamp, if there is one."""


class DueTime(FrozenStruct, frozen=True):
    at: float
    is_after_interruptions: bool = False
    """The machine was down at every scheduled time, and `at` is when that stops being excused."""


@lru_cache(maxsize=1024)
def get_next_cron_time(expression: str, after: int) -> float | None:
    """Return the latest time at which any scheduler starts the next run.

    A local time that daylight saving repeats counts at its second occurrence. One that it skips
    does not count: cron then runs the job at once, but systemd omits the run.
    """
    for local_time in CronSim(expression, datetime.fromtimestamp(after)):  # noqa: DTZ006
        timestamp = local_time.replace(fold=1).timestamp()
        if datetime.fromtimestamp(timestamp) == local_time:  # noqa: DTZ006
            return timestamp
    return None


def get_calendar_due_time(
    calendar: Calendar,
    last_run_at: float,
    downtime: Downtime,
    *,
    is_persistent: bool,
    max_delay_s: float = 0,
) -> DueTime | None:
    """Return the due time of a job that starts up to `max_delay_s` after a time in `calendar`."""
    due_at, interruption_count = calendar(int(last_run_at + _EARLY_START_S)), 0
    while due_at and (period := downtime.find_period(due_at, max_delay_s)):
        interruption_count += 1
        if interruption_count >= MAX_INTERRUPTION_COUNT and (
            due_at - last_run_at >= _MIN_INTERRUPTED_S
        ):
            return DueTime(period[1], is_after_interruptions=True)
        # A persistent timer makes up for the run, after a new random delay.
        due_at = period[1] + 1 if is_persistent else calendar(int(period[1]) + 1)
    return DueTime(due_at) if due_at else None


def get_interval_due_time(
    interval_s: float, last_run_at: float, downtime: Downtime, max_delay_s: float = 0
) -> DueTime:
    """Return the due time of a job whose interval may start again after each interruption."""
    due_at, interruption_count = _add_interval(last_run_at, interval_s), 0
    max_age_s = max(MAX_INTERRUPTION_COUNT * interval_s, _MIN_INTERRUPTED_S)
    for start, end in downtime.periods:
        if end > last_run_at and start <= due_at + max_delay_s:
            interruption_count += 1
            if interruption_count >= MAX_INTERRUPTION_COUNT and end - last_run_at >= max_age_s:
                return DueTime(end, is_after_interruptions=True)
            due_at = max(due_at, _add_interval(end, interval_s))
    return DueTime(due_at)


def _add_interval(start: float, interval_s: float) -> float:
    """Add `interval_s`, and allow for a job that follows local time across daylight saving."""
    end = start + interval_s
    if _get_utc_offset(end - min(interval_s, DAY) - 2 * HOUR) != _get_utc_offset(end + 2 * HOUR):
        return end + interval_s + HOUR  # the run may be omitted
    return end + max(0, _get_utc_offset(start) - _get_utc_offset(end))


def _get_utc_offset(timestamp: float) -> int:
    return time.localtime(max(timestamp, DAY)).tm_gmtoff
