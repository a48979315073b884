"""The chart of passed and failed drills for each day."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import timedelta

from markupsafe import Markup

from autoops.context import Context
from autoops.state.drill_results import DrillResult
from autoops.units import DAY
from autoops.web import plotting

DAY_COUNT = 30
_RECENT_RESULT_COUNT = 12


@dataclass(frozen=True)
class DrillTrend:
    """Recent drill results, without skipped and aborted drills, which neither pass nor fail."""

    bars_svg: Markup
    y_max: int
    ticks: list[tuple[float, str]]
    passed_count: int
    failed_count: int
    recent_results: dict[tuple[str, str], list[DrillResult]]
    """The last few runs, by title and scope."""


def build_drill_trend(ctx: Context) -> DrillTrend:
    now = ctx.now().wall
    days = [now.to_local_datetime().date() - timedelta(days=n) for n in reversed(range(DAY_COUNT))]
    results_by_drill = defaultdict[tuple[str, str], list[DrillResult]](list)
    counts = Counter[object]()
    for result in ctx.store.records.list_since(DrillResult, now - DAY_COUNT * DAY):
        if result.is_scored:
            results_by_drill[result.title, result.scope].append(result)
            counts[result.at.to_local_datetime().date(), result.is_failure] += 1
    passed_counts = [counts[day, False] for day in days]
    failed_counts = [counts[day, True] for day in days]
    y_max = max(2, *map(sum, zip(passed_counts, failed_counts, strict=True)))
    y_max += y_max % 2  # so that the middle label is an integer
    return DrillTrend(
        plotting.draw_stacked_bars((passed_counts, failed_counts), y_max),
        y_max,
        [(100 * (n + 0.5) / DAY_COUNT, f"{days[n]:%d %b}") for n in range(DAY_COUNT - 2, 0, -6)],
        sum(passed_counts),
        sum(failed_counts),
        {drill: results[-_RECENT_RESULT_COUNT:] for drill, results in results_by_drill.items()},
    )
