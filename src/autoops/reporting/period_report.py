"""Builds the data of a daily or weekly report from the store."""

import statistics
from collections import defaultdict
from enum import StrEnum
from itertools import pairwise

import msgspec

from autoops.context import Context
from autoops.model import (
    ActionStatus,
    AuditEntry,
    ChangeRecord,
    Cycle,
    FrozenStruct,
    Incident,
    IncidentState,
    Target,
    TargetKind,
)
from autoops.reporting.incident_view import (
    AuditEntryView,
    IncidentView,
    build_audit_entry_view,
    build_incident_view,
)
from autoops.reporting.overview import Overview, build_overview
from autoops.reporting.verification import Verification, list_verifications
from autoops.state import claude_usage, outages
from autoops.state.coverage import Coverage, load_coverage
from autoops.state.drill_lease import CANARY_PREFIX
from autoops.store.samples import SamplePoint
from autoops.tools.alerts.actions import Escalate
from autoops.tools.backups.records import BackupRun
from autoops.tools.self_check.check import FIRST_RUN_KEY, UPTIME_SERIES
from autoops.tools.services.evaluation import OUTAGE_KINDS
from autoops.units import DAY, Duration, Percent, Timestamp


class ReportPeriod(StrEnum):
    DAILY = "daily"
    WEEKLY = "weekly"


class ServiceAvailability(FrozenStruct, frozen=True):
    service: str
    percent: float | None
    """The share of the monitored time. None if there was no monitored time."""
    outage_count: int = msgspec.field(name="outages")
    downtime_s: Duration = msgspec.field(name="down_s")


class SeriesTrend(FrozenStruct, frozen=True):
    series: str
    mean: Percent
    peak: Percent
    first: Percent
    last: Percent


class PeriodReport(FrozenStruct, frozen=True):
    period: ReportPeriod
    start: Timestamp
    end: Timestamp
    overview: Overview = msgspec.field(name="now")
    monitored_s: Duration = msgspec.field(name="watched_s")
    availability: list[ServiceAvailability]
    incidents: list[IncidentView]
    """Excludes the incidents of drills."""
    repaired_count: int = msgspec.field(name="repaired")
    median_repair_s: Duration | None
    max_repair_s: Duration | None = msgspec.field(name="slowest_repair_s")
    trends: list[SeriesTrend]
    actions: list[AuditEntryView]
    changes: list[ChangeRecord]
    backups: list[BackupRun]
    verifications: list[Verification] = msgspec.field(name="proofs")
    claude: claude_usage.ClaudeUsageSummary
    coverage: Coverage | None
    """As the last infra cycle stored it."""


def build_period_report(ctx: Context, period: ReportPeriod) -> PeriodReport:
    store, end = ctx.store, ctx.now().wall
    start = Timestamp(end - (DAY if period is ReportPeriod.DAILY else 7 * DAY))
    all_incidents = store.incidents.list_since(start)
    incidents = [incident for incident in all_incidents if not incident.drill]
    drill_incident_ids = {incident.id for incident in all_incidents if incident.drill}
    repair_durations_s = [
        _get_incident_duration_s(i, i.opened_at.wall, end) for i in incidents if i.ended_by_repair
    ]
    monitored_s = _get_monitored_s(
        ctx, store.samples.list_points(UPTIME_SERIES, start, end, now=end), start, end
    )
    outages_s = _list_outages_s(ctx, incidents, start)
    return PeriodReport(
        period=period,
        start=start,
        end=end,
        overview=build_overview(ctx),
        monitored_s=monitored_s,
        availability=[
            _compute_availability(s.name, outages_s[s.name], monitored_s)
            for s in ctx.config.services
        ],
        incidents=[build_incident_view(store, incident) for incident in incidents],
        repaired_count=len(repair_durations_s),
        median_repair_s=Duration(statistics.median(repair_durations_s))
        if repair_durations_s
        else None,
        max_repair_s=Duration(max(repair_durations_s)) if repair_durations_s else None,
        trends=_compute_trends(ctx, start, end),
        actions=[
            build_audit_entry_view(entry)
            for entry in store.audit_log.list_since(start)
            if entry.result is not ActionStatus.REFUSED
            and entry.action != Escalate.name
            and entry.incident not in drill_incident_ids
            and not _is_drill_action(ctx, entry)
        ],
        changes=store.records.list_since(ChangeRecord, start),
        backups=store.records.list_since(BackupRun, start),
        verifications=list_verifications(ctx),
        claude=claude_usage.get_usage_since(store, start),
        coverage=load_coverage(ctx),
    )


def _is_drill_action(ctx: Context, entry: AuditEntry) -> bool:
    """Return whether `entry` sets up or tears down a drill, which has no lasting effect."""
    drills_directory = Target.for_path(ctx.home.drills_dir)
    return any(
        target.has_kind(TargetKind.DRILL)
        or (target.has_kind(TargetKind.SERVICE) and target.name.startswith(CANARY_PREFIX))
        or drills_directory.contains(target)
        for target in entry.targets
    )


def _get_monitored_s(
    ctx: Context, points: list[SamplePoint], start: Timestamp, end: Timestamp
) -> Duration:
    """Return how long monitoring ran between `start` and `end`.

    A gap of more than two sample steps or two scheduled cycles counts as only one.
    """
    first_run_at = ctx.store.key_value.get(FIRST_RUN_KEY, float) or 0.0
    if points and first_run_at < points[0].at + points[0].span_s:
        start = Timestamp(max(start, first_run_at))
    times = [*(max(start, point.at) for point in points), end]
    gaps_s = [next_time - previous_time for previous_time, next_time in pairwise(times)]
    expected_interval_s = max(
        ctx.config.get_timing(Cycle.MONITORING).get_max_interval_s(end),
        points[0].span_s if points else 0,
    )
    return Duration(
        sum(gap if gap <= 2 * expected_interval_s else expected_interval_s for gap in gaps_s)
    )


def _get_incident_duration_s(incident: Incident, start: float, end: float) -> float:
    """Return the duration of `incident` after `start`, without the time spent verifying it."""
    if incident.healthy_since:
        end = incident.healthy_since.wall
    elif incident.state is IncidentState.RESOLVED:
        end = incident.state_changed_at.wall
    return max(0.0, end - max(start, incident.opened_at.wall))


def _list_outages_s(
    ctx: Context, incidents: list[Incident], start: float
) -> dict[str, list[float]]:
    """Return the duration of each outage, by service."""
    now, durations_s = ctx.now(), defaultdict(list)
    for outage in outages.list_since(ctx.store, start, now):
        durations_s[outage.subject].append(outage.at - max(outage.started_at, start))
    for incident in incidents:
        finding = incident.finding
        # Release 0.1.0 stored neither `is_outage` nor outage records.
        if finding.check == "services" and finding.kind in OUTAGE_KINDS and not finding.is_outage:
            durations_s[finding.subject].append(_get_incident_duration_s(incident, start, now.wall))
    return durations_s


def _compute_availability(
    service: str, durations_s: list[float], monitored_s: float
) -> ServiceAvailability:
    downtime_s = sum(durations_s)
    percent = max(0.0, 100 * (1 - downtime_s / monitored_s)) if monitored_s else None
    return ServiceAvailability(service, percent, len(durations_s), Duration(downtime_s))


def _compute_trends(ctx: Context, start: float, end: float) -> list[SeriesTrend]:
    trends = []
    for series in ctx.store.samples.list_series():
        if series.partition(":")[0].endswith("_percent") and str(ctx.home.drills_dir) not in series:
            points = ctx.store.samples.list_points(series, start, end, now=end)
            if means := [point.mean for point in points]:
                values = statistics.fmean(means), max(p.peak for p in points), means[0], means[-1]
                trends.append(SeriesTrend(series, *map(Percent, values)))
    return trends
