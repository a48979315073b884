"""Converts timings to Task Scheduler triggers."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import product
from typing import NamedTuple
from xml.etree.ElementTree import Element

from cronsim import CronSim

from autoops.config.schedule import CronExpression, CycleTiming
from autoops.errors import ConfigError
from autoops.units import DAY, MINUTE

_MAX_TRIGGER_COUNT = 48
_START_DATE = "2024-01-01"  # any day in the past
_WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_EVERY_WEEK = ("1", "2", "3", "4", "Last")


class _MinuteSeries(NamedTuple):
    """Evenly spaced minutes of a day."""

    first: int
    step: int
    length: int


def build_element(tag: str, *content: Element | str) -> Element:
    element = Element(tag)
    element.extend(part for part in content if isinstance(part, Element))
    element.text = "".join(part for part in content if isinstance(part, str)) or None
    return element


def format_duration(seconds: float) -> str:
    return f"PT{seconds:.0f}S"


def build_keep_alive_triggers() -> list[Element]:
    """Return triggers for boot and every minute. RestartOnFailure covers only a failed launch."""
    return [build_element("BootTrigger"), _build_interval_trigger(MINUTE)]


def build_schedule_triggers(timing: CycleTiming) -> list[Element]:
    if isinstance(timing.rule, CronExpression):
        return _convert_cron(timing.rule)
    seconds = float(timing.rule)
    if seconds % DAY == 0 and seconds <= 365 * DAY:
        return [
            _build_calendar_trigger(
                _MinuteSeries(0, 0, 1), _build_daily_schedule(int(seconds // DAY))
            )
        ]
    if not MINUTE <= seconds <= 31 * DAY:
        raise ConfigError(
            f"a scheduled task cannot run {timing}: expected 1m to 31d, or whole days up to 365;"
            " change [schedule], or omit --cycles"
        )
    return [_build_interval_trigger(seconds)]


def _build_interval_trigger(seconds: float) -> Element:
    """Return a trigger in UTC. Local time would skip an hour when daylight saving time ends."""
    repetition = build_element("Repetition", build_element("Interval", format_duration(seconds)))
    return build_element(
        "TimeTrigger", build_element("StartBoundary", f"{_START_DATE}T00:00:00Z"), repetition
    )


def _convert_cron(cron: CronExpression) -> list[Element]:
    fields = CronSim(cron.text, datetime.now(UTC))
    by_minute = [[hour * 60 + minute for hour in fields.hours] for minute in sorted(fields.minutes)]
    times = min(
        _group_minutes(time for times in by_minute for time in times),
        [series for times in by_minute for series in _group_minutes(times)],
        key=len,
    )
    day_schedules = _build_day_schedules(fields)
    if not day_schedules or len(times) * len(day_schedules) > _MAX_TRIGGER_COUNT:
        raise ConfigError(
            f'a scheduled task cannot express "{cron}"; simplify it, or omit --cycles'
        )
    return [
        _build_calendar_trigger(series, schedule)
        for series, schedule in product(times, day_schedules)
    ]


def _group_minutes(minutes: Iterable[int]) -> list[_MinuteSeries]:
    series: list[_MinuteSeries] = []
    for minute in sorted(minutes):
        first, step, length = series[-1] if series else (0, 0, 0)
        if length == 1 or (length and minute == first + step * length):
            series[-1] = _MinuteSeries(first, (minute - first) // length, length + 1)
        else:
            series.append(_MinuteSeries(minute, 0, 1))
    return series


def _build_day_schedules(fields: CronSim) -> list[Element]:
    """Return schedules that together match the days of `fields`, or [] if that is impossible."""
    months = _build_flag_list("Months", _MONTHS, (month - 1 for month in fields.months))
    plain_weekdays = {day % 7 for day in fields.weekdays if isinstance(day, int)}
    nth_weekdays = sorted(day for day in fields.weekdays if isinstance(day, tuple))
    is_any_date, is_any_weekday = fields.days.issuperset(range(1, 32)), len(plain_weekdays) == 7
    is_all_year = len(fields.months) == 12
    if CronSim.LAST_WEEKDAY in fields.days or any(nth == 5 for _, nth in nth_weekdays):
        return []
    if is_any_date and is_any_weekday and is_all_year:
        return [_build_daily_schedule(1)]
    dates = (build_element("Day", _format_ordinal(date)) for date in sorted(fields.days))
    by_date = [build_element("ScheduleByMonth", build_element("DaysOfMonth", *dates), months)]
    by_weekday = [
        _build_week_of_month_schedule([_format_ordinal(nth)], [day % 7], months)
        for day, nth in nth_weekdays
    ]
    if plain_weekdays and is_all_year:
        weekdays = _build_flag_list("DaysOfWeek", _WEEKDAYS, plain_weekdays)
        by_weekday.append(
            build_element("ScheduleByWeek", build_element("WeeksInterval", "1"), weekdays)
        )
    elif plain_weekdays:
        by_weekday.append(_build_week_of_month_schedule(_EVERY_WEEK, plain_weekdays, months))
    if not fields.day_and:
        return by_date + by_weekday
    return by_date if is_any_weekday else by_weekday if is_any_date else []


def _build_calendar_trigger(times: _MinuteSeries, schedule: Element) -> Element:
    start = f"{_START_DATE}T{times.first // 60:02}:{times.first % 60:02}:00"
    trigger = build_element("CalendarTrigger", build_element("StartBoundary", start))
    if times.length > 1:
        step_s = times.step * MINUTE
        # Add 30 s, so that it does not matter whether the end of the duration is inclusive.
        duration_element = build_element(
            "Duration", format_duration(step_s * (times.length - 1) + 30)
        )
        trigger.append(
            build_element(
                "Repetition", build_element("Interval", format_duration(step_s)), duration_element
            )
        )
    trigger.append(schedule)
    return trigger


def _build_daily_schedule(interval_days: int) -> Element:
    return build_element("ScheduleByDay", build_element("DaysInterval", str(interval_days)))


def _build_week_of_month_schedule(
    weeks: Sequence[str], weekdays: Iterable[int], months: Element
) -> Element:
    weeks_element = build_element("Weeks", *(build_element("Week", week) for week in weeks))
    days = _build_flag_list("DaysOfWeek", _WEEKDAYS, weekdays)
    return build_element("ScheduleByMonthDayOfWeek", weeks_element, days, months)


def _build_flag_list(tag: str, names: Sequence[str], numbers: Iterable[int]) -> Element:
    return build_element(tag, *(build_element(names[number]) for number in sorted(numbers)))


def _format_ordinal(number: int) -> str:
    return "Last" if number == CronSim.LAST else str(number)
