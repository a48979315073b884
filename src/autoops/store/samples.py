"""Time series, aggregated on write so that reading any time range has the same cost."""

from collections.abc import Mapping, Sequence

from autoops.codec import escape_control_characters
from autoops.model import FrozenStruct
from autoops.store.database import Table
from autoops.units import DAY, HOUR, Timestamp

# By the duration of one point, how long those points are retained.
RETENTION_BY_STEP_S = {15: 6 * HOUR, 300: 3 * DAY, HOUR: 40 * DAY, 6 * HOUR: 400 * DAY}
_MAX_POINT_COUNT = 800


class SamplePoint(FrozenStruct, frozen=True):
    at: Timestamp
    mean: float
    peak: float
    span_s: int


class SampleTable(Table):
    def add(self, timestamp: float, samples: Mapping[str, Sequence[float]]) -> None:
        """Add the values that each series had in the few seconds before `timestamp`."""
        self._db.write_many(
            """INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
               count = count + excluded.count, total = total + excluded.total,
               peak = max(peak, excluded.peak)""",
            [
                (
                    step_s,
                    escape_control_characters(series),
                    int(timestamp // step_s * step_s),
                    len(values),
                    sum(values),
                    max(values),
                )
                for series, values in samples.items()
                for step_s in RETENTION_BY_STEP_S
            ],
        )

    def list_series(self) -> list[str]:
        sql = "SELECT DISTINCT series FROM samples WHERE step = ?"
        return [name for (name,) in self._db.fetch_rows(sql, max(RETENTION_BY_STEP_S))]

    def list_points(
        self, series: str, start: float, end: float, *, now: float
    ) -> list[SamplePoint]:
        """Return points at the finest step that still covers `start` within `_MAX_POINT_COUNT`."""
        eligible_steps_s = (
            step_s
            for step_s, retention_s in RETENTION_BY_STEP_S.items()
            if now - start <= retention_s and end - start <= step_s * _MAX_POINT_COUNT
        )
        step_s = min(eligible_steps_s, default=max(RETENTION_BY_STEP_S))
        rows = self._db.fetch_rows(
            """SELECT at, total / count, peak FROM samples
               WHERE step = ? AND series = ? AND at > ? AND at <= ? ORDER BY at""",
            step_s,
            escape_control_characters(series),
            start - step_s,
            end,
        )
        return [
            SamplePoint(Timestamp(timestamp), mean, peak, step_s) for timestamp, mean, peak in rows
        ]
