"""Converts timings to systemd calendar events, the only timers that catch up on a missed run."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import product
from typing import NamedTuple

from cronsim import CronSim

from autoops.config.schedule import CronExpression, CycleTiming
from autoops.errors import ConfigError
from autoops.units import DAY, HOUR, MINUTE

_WEEKDAYS = ("Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat")


class _DaySet(NamedTuple):
    """The days that have one of these weekdays and one of these dates."""

    weekdays: frozenset[int] = frozenset(range(7))
    dates: frozenset[int] = frozenset(range(1, 32))
    from_end: bool = False
    """Date 1 is the month's last day."""


_ALL_DAYS = _DaySet()


def build_calendar_events(timing: CycleTiming) -> list[str]:
    """Return the `OnCalendar` values, or [] if `timing` has none, such as for 7 minutes."""
    if isinstance(timing.rule, CronExpression):
        return _convert_cron(timing.rule)
    seconds = float(timing.rule)
    # In UTC, since local time would skip an hour when daylight saving time ends.
    for unit_s, period_s, template in (
        (1, MINUTE, "*:*:0/{} UTC"),
        (MINUTE, HOUR, "*:0/{}:0 UTC"),
        (HOUR, DAY, "0/{}:0:0 UTC"),
    ):
        if seconds < period_s and seconds % unit_s == 0 and period_s % seconds == 0:
            return [template.format(int(seconds // unit_s))]
    shorthands: dict[float, list[str]] = {DAY: ["daily"], 7 * DAY: ["weekly"]}
    return shorthands.get(seconds, [])


def _convert_cron(cron: CronExpression) -> list[str]:
    fields = CronSim(cron.text, datetime.now(UTC))
    by_date, by_weekday = _convert_dates(fields.days), _convert_weekdays(fields.weekdays)
    if fields.day_and:
        day_sets = [
            _intersect_days(first, second, cron) for first, second in product(by_date, by_weekday)
        ]
    else:
        day_sets = by_date + by_weekday
    month = _format_field(fields.months, 12)
    time = f"{_format_field(fields.hours, 24)}:{_format_field(fields.minutes, 60)}"
    return [
        f"{_format_weekdays(days.weekdays)} *-{month}{'~' if days.from_end else '-'}"
        f"{_format_field(days.dates, 31)} {time}:00".lstrip()
        for days in day_sets
        if days.weekdays and days.dates
    ]


def _convert_dates(dates: set[int]) -> list[_DaySet]:
    day_sets = [_DaySet(dates=frozenset(date for date in dates if date > 0))]
    if CronSim.LAST in dates:
        day_sets.append(_DaySet(dates=frozenset({1}), from_end=True))
    if CronSim.LAST_WEEKDAY in dates:
        day_sets.append(_DaySet(frozenset(range(1, 6)), frozenset({1}), from_end=True))
        day_sets.append(_DaySet(frozenset({5}), frozenset({2, 3}), from_end=True))
    return day_sets


def _convert_weekdays(weekdays: Iterable[int | tuple[int, int]]) -> list[_DaySet]:
    day_sets = [_DaySet(frozenset(day % 7 for day in weekdays if isinstance(day, int)))]
    for day, nth in sorted(item for item in weekdays if isinstance(item, tuple)):
        week = 1 if nth == CronSim.LAST else nth
        dates = _ALL_DAYS.dates.intersection(range(7 * week - 6, 7 * week + 1))
        day_sets.append(_DaySet(frozenset({day % 7}), dates, from_end=nth == CronSim.LAST))
    return day_sets


def _intersect_days(first: _DaySet, second: _DaySet, cron: CronExpression) -> _DaySet:
    if (
        first.from_end != second.from_end
        and _ALL_DAYS.dates not in (first.dates, second.dates)
        and first.dates
        and second.dates
    ):
        raise ConfigError(f'a systemd timer cannot express "{cron}"; simplify it, or omit --cycles')
    return _DaySet(
        first.weekdays & second.weekdays,
        first.dates & second.dates,
        first.from_end or second.from_end,
    )


def _format_weekdays(weekdays: frozenset[int]) -> str:
    return (
        ""
        if weekdays == _ALL_DAYS.weekdays
        else ",".join(_WEEKDAYS[day] for day in sorted(weekdays))
    )


def _format_field(numbers: Iterable[int], value_count: int) -> str:
    texts = [f"{number:02}" for number in sorted(numbers)]
    return "*" if len(texts) == value_count else ",".join(texts)
