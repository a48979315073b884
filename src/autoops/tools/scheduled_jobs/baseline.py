"""The normal range of a job's duration or output size."""

from datetime import date

from autoops.model import FrozenStruct
from autoops.units import DAY, Timestamp

_MAX_DAY_COUNT = 35
"""Includes a monthly exception of a daily job."""
_MIN_SAMPLE_COUNT = 3
_MIN_DURATION_S, _DURATION_NOISE_S = 2.0, 0.2
_MIN_SIZE_BYTES = 1000


class Baseline(FrozenStruct, frozen=True):
    ranges: dict[str, tuple[float, float]] = {}
    """The lowest and highest value, by local date."""
    sample_count: int = 0

    @property
    def lowest(self) -> float:
        return min((low for low, _ in self.ranges.values()), default=0.0)

    @property
    def highest(self) -> float:
        return max((high for _, high in self.ranges.values()), default=0.0)

    def add_sample(self, value: float, timestamp: float) -> Baseline:
        day = _get_date(timestamp).isoformat()
        low, high = self.ranges.get(day, (value, value))
        ranges = self.ranges | {day: (min(low, value), max(high, value))}
        return Baseline(dict(list(ranges.items())[-_MAX_DAY_COUNT:]), self.sample_count + 1)

    def is_far_shorter(self, duration_s: float, timestamp: float) -> bool:
        return (
            self._is_representative(timestamp)
            and self.lowest >= _MIN_DURATION_S
            and duration_s + _DURATION_NOISE_S < self.lowest / 5
        )

    def is_far_smaller(self, size_bytes: int, timestamp: float) -> bool:
        divisor = 2 if self._is_representative(timestamp) else 9
        return self.lowest >= _MIN_SIZE_BYTES and size_bytes < self.lowest / divisor

    def _is_representative(self, timestamp: float) -> bool:
        """Return whether there are enough samples, and one from the same part of the week."""
        is_weekend = _get_date(timestamp).weekday() >= 5
        return self.sample_count >= _MIN_SAMPLE_COUNT and any(
            (date.fromisoformat(day).weekday() >= 5) == is_weekend for day in self.ranges
        )


def _get_date(timestamp: float) -> date:
    return Timestamp(max(timestamp, DAY)).to_local_datetime().date()
