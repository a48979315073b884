import re

import pytest

from autoops.model import IncidentState, Status
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.units import DAY, HOUR
from autoops.web.charts import TIME_SPANS, build_chart_set
from autoops.web.trend import build_drill_trend
from tests.web.support import add_incident, add_samples


@pytest.fixture
def ctx(instance, clock):
    return instance.open_context(clock=clock)


def get_chart(ctx, span, key="cpu"):
    return next(
        chart for chart in build_chart_set(ctx, TIME_SPANS[span]).charts if chart.key == key
    )


def get_svg_paths(svg):
    return re.findall(r' d="([^"]+)"', svg)


def test_missing_samples_create_gap_and_split_line(ctx):
    add_samples(ctx, [*range(0, 900, 15), *range(1800, 3615, 15)], cpu_percent=40)
    cpu_chart = get_chart(ctx, "1h")
    assert cpu_chart.gaps == [pytest.approx((50, 75), abs=1)]
    assert len(get_svg_paths(cpu_chart.mean_svg)) == 2
    assert cpu_chart.lines[0].latest == "40%"


def test_scheduled_sample_interval_creates_no_gap(ctx):
    add_samples(ctx, range(100, 3600, 300), cpu_percent=40)
    cpu_chart = get_chart(ctx, "1h")
    assert len(get_svg_paths(cpu_chart.mean_svg)) == 1
    assert all(right < 10 for _, right in cpu_chart.gaps)


def test_single_stale_sample_is_drawn_without_latest_value(ctx):
    add_samples(ctx, [1800], cpu_percent=40)
    cpu_chart = get_chart(ctx, "1h")
    assert len(get_svg_paths(cpu_chart.mean_svg)) == 1
    assert (len(cpu_chart.gaps), cpu_chart.lines[0].latest) == (2, "")


def test_month_chart_is_downsampled_and_preserves_peak(ctx):
    add_samples(ctx, [*range(0, HOUR, 15), *range(HOUR, 30 * DAY, HOUR)], cpu_percent=10)
    add_samples(ctx, [9 * DAY], cpu_percent=97)
    hour_chart, month_chart = get_chart(ctx, "1h"), get_chart(ctx, "30d")
    assert 100 < len(month_chart.cursor_points) <= len(hour_chart.cursor_points)
    assert (hour_chart.lines[0].peak, month_chart.lines[0].peak) == ("10%", "97%")


def test_latest_value_is_independent_of_span(ctx):
    add_samples(ctx, range(60, DAY, 600), cpu_percent=10)
    add_samples(ctx, [0], cpu_percent=90)
    assert {get_chart(ctx, span).lines[0].latest for span in TIME_SPANS} == {"90%"}


def test_disk_chart_shows_fullest_disks_and_excludes_canary(ctx):
    disks = {f"disk_percent:/mnt/{n}": n for n in range(8)}
    add_samples(ctx, [0], **disks, **{f"disk_percent:{ctx.home.drills_dir / 'disk'}": 99})
    disk_chart = get_chart(ctx, "1h", "disks")
    assert [line.label for line in disk_chart.lines] == [f"/mnt/{n}" for n in range(3, 8)]
    assert disk_chart.title == "Disks: the 5 fullest of 8"


def test_adjacent_events_share_most_severe_marker(ctx, clock):
    add_incident(ctx, "minor", Status.WARNING)
    worst_incident = add_incident(ctx, "severe", state=IncidentState.RESOLVED)
    add_incident(ctx, "minor", Status.WARNING)
    add_incident(ctx, "drill", drill="d1")
    for outcome in (
        DrillOutcome.ABORTED,
        DrillOutcome.MISSED,
        DrillOutcome.PASSED,
        DrillOutcome.SKIPPED,
    ):
        ctx.store.records.add(DrillResult(ctx.now().wall, "fill_disk", "canary", outcome))
    clock.sleep(900)
    chart_set = build_chart_set(ctx, TIME_SPANS["1h"])
    assert [(m.x, m.incident_id, m.merged_count) for m in chart_set.incidents] == [
        (75, worst_incident.id, 2)
    ]
    assert [(m.x, m.status, m.merged_count) for m in chart_set.drills] == [(75, "missed", 2)]


def test_trend_counts_only_scored_drills(ctx, clock):
    for outcome in DrillOutcome:
        ctx.store.records.add(DrillResult(ctx.now().wall, "fill_disk", "canary", outcome))
        clock.sleep(DAY)
    drill_trend = build_drill_trend(ctx)
    bar_heights = [
        height for height in re.findall(r'height="([^"]+)"', drill_trend.bars_svg) if float(height)
    ]
    assert (drill_trend.passed_count, drill_trend.failed_count, len(bar_heights)) == (1, 2, 3)
