"""Charts of CPU, memory, disk and network use, with markers for incidents and drills.

Every x coordinate is a percentage of the time span.
"""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import chain, groupby, pairwise

from markupsafe import Markup

from autoops.context import Context
from autoops.reporting.scorecard import format_headline
from autoops.state.drill_results import DrillResult
from autoops.store import queries
from autoops.store.samples import SamplePoint
from autoops.units import DAY, HOUR, MINUTE, Percent, Size, Timestamp
from autoops.web import plotting


@dataclass(frozen=True)
class TimeSpan:
    label: str
    duration_s: int
    resolution_s: int
    """The time that one point covers, chosen so that no span has more points than one hour has."""
    tick_interval_s: int
    tick_format: str


TIME_SPANS = {
    "15m": TimeSpan("15 minutes", 15 * MINUTE, 15, 5 * MINUTE, "%H:%M"),
    "1h": TimeSpan("1 hour", HOUR, 15, 15 * MINUTE, "%H:%M"),
    "6h": TimeSpan("6 hours", 6 * HOUR, 5 * MINUTE, HOUR, "%H:%M"),
    "24h": TimeSpan("24 hours", DAY, 10 * MINUTE, 6 * HOUR, "%H:%M"),
    "7d": TimeSpan("7 days", 7 * DAY, HOUR, DAY, "%a"),
    "30d": TimeSpan("30 days", 30 * DAY, 6 * HOUR, 7 * DAY, "%d %b"),
}
MAX_DISK_COUNT = 5
_LATEST_LOOKBACK_S = 30 * MINUTE
_MARKER_BUCKET_COUNT = 30
"""The span is divided into this many buckets. Events of one kind in a bucket share a marker."""


@dataclass(frozen=True)
class LegendEntry:
    label: str
    latest: str
    """The current value, which does not depend on the span. Empty if there is no recent sample."""
    peak: str


@dataclass(frozen=True)
class Chart:
    key: str
    title: str
    lines: list[LegendEntry]
    y_labels: tuple[str, str]
    """The labels at the top and the middle of the y axis."""
    mean_svg: Markup
    peak_svg: Markup
    gaps: list[tuple[float, float]]
    """The start x and end x of each period without samples."""
    cursor_points: list[tuple[float, str, list[str]]]
    """What the cursor shows at each point: x, the time, and the value of each line."""


@dataclass(frozen=True)
class EventMarker:
    x: float
    at: Timestamp
    status: str
    text: str
    merged_count: int
    incident_id: str | None


@dataclass(frozen=True)
class ChartSet:
    charts: list[Chart]
    ticks: list[tuple[float, str]]
    incidents: list[EventMarker]
    drills: list[EventMarker]


def build_chart_set(ctx: Context, span: TimeSpan) -> ChartSet:
    builder = _ChartBuilder(ctx, span)
    bucket_arguments = builder.start, span.duration_s / _MARKER_BUCKET_COUNT
    incidents = [
        builder.build_marker(i.opened_at.wall, i.finding.severity, i.finding.summary, count, i.id)
        for i, count in queries.list_worst_incidents(ctx.store, *bucket_arguments)
    ]
    drills = [
        builder.build_marker(
            r.at, r.outcome if r.clean else "failed", format_headline(r), event_count, r.incident
        )
        for r, event_count in queries.list_worst_drills(ctx.store, DrillResult, *bucket_arguments)
    ]
    memory = builder.read_series(used="memory_percent", swap="swap_percent")
    traffic = builder.read_series(received="net_rx_bytes_per_s", sent="net_tx_bytes_per_s")
    charts = [
        builder.build_chart("cpu", "CPU", builder.read_series(busy="cpu_percent")),
        builder.build_chart("memory", "Memory", memory),
        _build_disk_chart(builder),
        builder.build_chart("network", "Network", traffic, _compute_y_max(traffic), _format_rate),
    ]
    visible_markers = [
        [marker for marker in markers if marker.x <= 100] for markers in (incidents, drills)
    ]
    return ChartSet(charts, list(builder.generate_ticks()), *visible_markers)


type Segments = list[list[SamplePoint]]
"""One series, split into runs of consecutive samples."""


class _ChartBuilder:
    def __init__(self, ctx: Context, span: TimeSpan) -> None:
        self.ctx, self.span = ctx, span
        self.end = ctx.now().wall
        self.start = self.end - span.duration_s
        self._latest_values: dict[str, float] = {}

    def to_x(self, timestamp: float) -> float:
        return round(max(0.0, 100 * (timestamp - self.start) / self.span.duration_s), 2)

    def read_series(self, /, **series: str) -> dict[str, Segments]:
        """Return the segments by label for `series`, which maps labels to series names.

        A series without samples in the span is omitted. Current values are saved for the legend.
        """
        lines = {}
        read_points = partial(self.ctx.store.samples.list_points, end=self.end, now=self.end)
        for label, name in series.items():
            if points := read_points(name, self.start):
                lines[label] = [
                    _downsample(segment, self.span.resolution_s)
                    for segment in _split_at_gaps(points)
                ]
            recent = read_points(name, self.end - _LATEST_LOOKBACK_S)
            if (
                recent
                and self.end - recent[-1].at <= _get_gap_threshold_s(recent) + recent[-1].span_s
            ):
                self._latest_values[label] = recent[-1].mean
        return lines

    def build_marker(
        self, at: Timestamp, status: str, text: str, event_count: int, incident_id: str | None
    ) -> EventMarker:
        return EventMarker(self.to_x(at), at, status.lower(), text, event_count - 1, incident_id)

    def generate_ticks(self) -> Iterator[tuple[float, str]]:
        """Yield x and a label for each round local time that is not near an edge of the chart."""
        start = Timestamp(self.start).to_local_datetime()
        origin = start.replace(tzinfo=None, hour=0, minute=0, second=0)
        origin -= timedelta(days=origin.weekday() if self.span.tick_interval_s > DAY else 0)
        for index in range((self.span.duration_s + DAY) // self.span.tick_interval_s + 2):
            tick_time = origin + timedelta(seconds=index * self.span.tick_interval_s)
            if 3 < (x := self.to_x(tick_time.timestamp())) < 97:
                yield x, tick_time.strftime(self.span.tick_format)

    def build_chart(
        self,
        key: str,
        title: str,
        lines: dict[str, Segments],
        y_max: float = 100,
        format_value: Callable[[float], str] = lambda value: str(Percent(value)),
    ) -> Chart:
        means = [
            [
                xy
                for segment in segments
                for xy in (*self._build_polyline(segment, y_max), (100, None))
            ]
            for segments in lines.values()
        ]
        # More than two translucent areas would hide each other.
        peaks = (
            [self._build_peak_area(segments, y_max) for segments in lines.values()]
            if len(lines) <= 2
            else []
        )
        return Chart(
            key,
            title,
            [
                self._build_legend_entry(label, segments, format_value)
                for label, segments in lines.items()
            ],
            (format_value(y_max), format_value(y_max / 2)),
            plotting.draw_polylines(means),
            plotting.draw_polylines(peaks, filled=True),
            self._find_gaps(lines),
            self._build_cursor_points(lines, format_value),
        )

    def _build_polyline(
        self, segment: list[SamplePoint], y_max: float, *, use_peaks: bool = False
    ) -> list[tuple[float, float]]:
        """Return the points of `segment`, extended to its end so that one sample is visible."""
        polyline = [
            (self.to_x(p.at), min(100, 100 * (p.peak if use_peaks else p.mean) / y_max))
            for p in segment
        ]
        return [*polyline, (self._get_end_x(segment), polyline[-1][1])]

    def _build_peak_area(self, segments: Segments, y_max: float) -> list[tuple[float, float]]:
        """Return the outline of the peaks, at 0 in gaps: pygal fills only an unbroken line."""
        polylines = (self._build_polyline(segment, y_max, use_peaks=True) for segment in segments)
        return [
            xy
            for polyline in polylines
            for xy in ((polyline[0][0], 0), *polyline, (polyline[-1][0], 0))
        ]

    def _get_end_x(self, segment: list[SamplePoint]) -> float:
        return min(100.0, self.to_x(segment[-1].at + segment[-1].span_s))

    def _build_legend_entry(
        self, label: str, segments: Segments, format_value: Callable[[float], str]
    ) -> LegendEntry:
        latest = format_value(self._latest_values[label]) if label in self._latest_values else ""
        peak = max(point.peak for segment in segments for point in segment)
        return LegendEntry(label, latest, format_value(peak))

    def _find_gaps(self, lines: dict[str, Segments]) -> list[tuple[float, float]]:
        """Return the x ranges in which none of `lines` has samples."""
        gaps, covered_x = [], 0.0
        for segment in sorted(chain(*lines.values()), key=lambda segment: segment[0].at):
            gaps.append((covered_x, self.to_x(segment[0].at)))
            covered_x = max(covered_x, self._get_end_x(segment))
        if self._latest_values.keys().isdisjoint(lines):
            gaps.append((covered_x, 100))
        return [(left, right) for left, right in gaps if right > left]

    def _build_cursor_points(
        self, lines: dict[str, Segments], format_value: Callable[[float], str]
    ) -> list[tuple[float, str, list[str]]]:
        means = [
            {p.at: format_value(p.mean) for segment in segments for p in segment}
            for segments in lines.values()
        ]
        time_format = "%H:%M:%S" if self.span.resolution_s < MINUTE else "%d %b %H:%M"
        return [
            (
                self.to_x(at),
                at.to_local_datetime().strftime(time_format),
                [line.get(at, "") for line in means],
            )
            for at in sorted({at for line in means for at in line})
        ]


def _build_disk_chart(builder: _ChartBuilder) -> Chart:
    prefix, drills_directory = "disk_percent:", str(builder.ctx.home.drills_dir)
    names = [n for n in builder.ctx.store.samples.list_series() if n.startswith(prefix)]
    disks = builder.read_series(
        **{n.removeprefix(prefix): n for n in names if drills_directory not in n}
    )
    fullest_paths = sorted(disks, key=lambda path: -disks[path][-1][-1].mean)[:MAX_DISK_COUNT]
    title = (
        f"Disks: the {MAX_DISK_COUNT} fullest of {len(disks)}"
        if len(disks) > MAX_DISK_COUNT
        else "Disks"
    )
    return builder.build_chart("disks", title, {p: disks[p] for p in sorted(fullest_paths)})


def _get_gap_threshold_s(points: list[SamplePoint]) -> float:
    """Return the interval between two samples above which the chart shows a gap.

    It depends on `points`, because scheduled cycles take samples less often than the daemon.
    """
    intervals_s = [current.at - previous.at for previous, current in pairwise(points)]
    median_interval_s = statistics.median_low(intervals_s) if len(intervals_s) > 2 else 0
    return 1.5 * max(points[-1].span_s, min(median_interval_s, 15 * MINUTE)) + 15


def _split_at_gaps(points: list[SamplePoint]) -> Segments:
    gap_threshold_s, segments = _get_gap_threshold_s(points), [[points[0]]]
    for previous, current in pairwise(points):
        if current.at - previous.at > gap_threshold_s:
            segments.append([])
        segments[-1].append(current)
    return segments


def _downsample(segment: list[SamplePoint], resolution_s: int) -> list[SamplePoint]:
    """Merge the points of `segment` into one for each `resolution_s`, preserving the peaks."""
    if resolution_s <= segment[0].span_s:
        return segment
    groups = (list(group) for _, group in groupby(segment, lambda point: point.at // resolution_s))
    return [
        SamplePoint(
            group[0].at,
            sum(p.mean for p in group) / len(group),
            max(p.peak for p in group),
            len(group) * group[0].span_s,
        )
        for group in groups
    ]


def _compute_y_max(lines: dict[str, Segments]) -> float:
    """Return a round limit above all means. Peaks, which can be 1000 times higher, are clipped."""
    max_mean = max(
        [1000, *(p.mean for segments in lines.values() for segment in segments for p in segment)]
    )
    magnitude = 10.0 ** math.floor(math.log10(max_mean))
    return next(n * magnitude for n in (1, 2, 4, 6, 10) if n * magnitude >= max_mean)


def _format_rate(value: float) -> str:
    return f"{Size(value)}/s"
