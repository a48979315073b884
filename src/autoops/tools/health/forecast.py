"""Forecasts when a disk will be full, if it has grown steadily.

It uses each hour's minimum, so temporary files have no effect. It uses the slowest growth of
several consecutive periods, so a single jump has no effect. It counts only growth above the peak of
earlier days, so a long recurring job that deletes its files causes no warning.
"""

from collections.abc import Container
from itertools import pairwise
from typing import NamedTuple

import msgspec

from autoops.context import Context
from autoops.model import FrozenStruct, Instant
from autoops.units import DAY, HOUR

_TRENDS_KEY = "health:trends"
_RETENTION_S = 4 * DAY
_MAX_GAP_S = 7 * HOUR
_MIN_TRACKED_PERCENT = 20


class _ForecastWindow(NamedTuple):
    period_s: int
    period_count: int
    horizon_s: int


_FORECAST_WINDOWS = (_ForecastWindow(2 * HOUR, 5, DAY), _ForecastWindow(DAY, 4, 3 * DAY))


class DiskTrend(FrozenStruct, frozen=True):
    filesystem: str
    updated_at: Instant = msgspec.field(name="noted")
    hourly_minimums: tuple[tuple[int, float], ...] = msgspec.field(name="floors")
    """Pairs of seconds since the trend began, and the minimum percentage in the preceding hour."""
    growth: tuple[tuple[float, int], ...] = ()
    """Pairs of a sustained rate in percentage points a day, and its forecast horizon in seconds."""


class DiskForecaster:
    """Tracks the trend of every disk, and stores it once an hour."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._trends = ctx.store.key_value.get(_TRENDS_KEY, dict[str, DiskTrend]) or {}
        self._minimums: dict[str, float] = {}
        self._warned_subjects: set[str] = set()
        self._is_dirty = False

    def estimate_time_to_full_s(
        self, subject: str, filesystem: str, percent: float, now: Instant
    ) -> float | None:
        """Record `percent`.

        Return the seconds until the disk is full, or None if that is not soon.
        """
        trend = self._trends.get(subject)
        if trend is None and percent < _MIN_TRACKED_PERCENT:
            return None
        minimum = self._minimums[subject] = min(percent, self._minimums.get(subject, percent))
        elapsed_s = now.seconds_since(trend.updated_at) if trend else 0
        if not trend or trend.filesystem != filesystem or not 0 <= elapsed_s <= _MAX_GAP_S:
            trend = self._set_trend(subject, DiskTrend(filesystem, now, ((0, round(percent, 3)),)))
        elif elapsed_s >= HOUR:
            trend = self._set_trend(subject, _extend_trend(trend, minimum, now))
        if not trend.growth:
            self._warned_subjects.discard(subject)
            return None
        return self._extrapolate_trend(subject, trend, percent)

    def save(self, present_subjects: Container[str], now: Instant) -> None:
        """Store the trends.

        Keep an absent disk's trend if it spans an hour, as it may be remounted.
        """
        retained_trends = {
            subject: trend
            for subject, trend in self._trends.items()
            if (subject in present_subjects or len(trend.hourly_minimums) > 1)
            and now.seconds_since(trend.updated_at) <= _MAX_GAP_S
        }
        if self._is_dirty or len(retained_trends) < len(self._trends):
            self._trends, self._is_dirty = retained_trends, False
            self._minimums = {
                s: minimum for s, minimum in self._minimums.items() if s in retained_trends
            }
            self._ctx.store.key_value.put(_TRENDS_KEY, retained_trends)

    def _set_trend(self, subject: str, trend: DiskTrend) -> DiskTrend:
        self._trends[subject], self._is_dirty = trend, True
        del self._minimums[subject]
        return trend

    def _extrapolate_trend(self, subject: str, trend: DiskTrend, percent: float) -> float | None:
        hysteresis_factor = 1.5 if subject in self._warned_subjects else 1
        is_space_freed = percent < trend.hourly_minimums[-1][1] - 2
        # Compare with the hourly minimum here too, or a temporary file would trigger the warning.
        estimates_s = [
            DAY * (100 - percent) / rate
            for rate, horizon_s in trend.growth
            if not is_space_freed
            and DAY * (100 - trend.hourly_minimums[-1][1]) / rate <= horizon_s * hysteresis_factor
        ]
        (self._warned_subjects.add if estimates_s else self._warned_subjects.discard)(subject)
        return min(estimates_s, default=None)


def _extend_trend(trend: DiskTrend, minimum: float, now: Instant) -> DiskTrend:
    offset_s = trend.hourly_minimums[-1][0] + round(now.seconds_since(trend.updated_at))
    hourly_minimums = (
        *(sample for sample in trend.hourly_minimums if offset_s - sample[0] < _RETENTION_S),
        (offset_s, round(minimum, 3)),
    )
    rates = (
        (_compute_sustained_rate(hourly_minimums, window), window.horizon_s)
        for window in _FORECAST_WINDOWS
    )
    return DiskTrend(
        trend.filesystem, now, hourly_minimums, tuple(rate for rate in rates if rate[0] > 0)
    )


def _compute_sustained_rate(
    hourly_minimums: tuple[tuple[int, float], ...], window: _ForecastWindow
) -> float:
    """Return the slowest growth among the periods of `window`, in percentage points a day."""
    periods: list[list[float]] = [[] for _ in range(window.period_count + 1)]
    for offset_s, minimum in hourly_minimums:
        index = (hourly_minimums[-1][0] - offset_s) // window.period_s
        periods[min(index, window.period_count)].append(minimum)
    *recent_periods, older_samples = periods
    if not all(recent_periods):
        return 0
    period_minimums = [min(period) for period in recent_periods]
    deltas = [newer - older for newer, older in pairwise(period_minimums)]
    if older_samples:
        deltas.append((period_minimums[0] - max(older_samples)) / (window.period_count - 1))
    return round(min(deltas) * DAY / window.period_s, 3)
