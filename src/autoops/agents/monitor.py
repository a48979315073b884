"""The monitor agent. It runs checks and collects evidence, and never changes the host."""

import math
from contextlib import suppress
from datetime import datetime, time
from typing import Annotated

from msgspec import Meta

from autoops.agents.tool import (
    CheckToolResult,
    HostCheckResult,
    Role,
    Tool,
    ToolArguments,
    ToolResult,
    tool,
)
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.incidents import repository
from autoops.model import (
    ActionEffect,
    ActionStatus,
    ChangeRecord,
    Evidence,
    FrozenStruct,
    IncidentState,
    PlanSummary,
    Status,
)
from autoops.reporting import incident_view
from autoops.skills.incident_response import responder
from autoops.skills.monitoring import check_runner, detection
from autoops.store.samples import SamplePoint
from autoops.tools.registry import CHECKS, MONITORING_CHECKS
from autoops.units import DAY, Duration, Timestamp, format_count
lazy from autoops.host import packages, processes
lazy from autoops.skills.monitoring import log_excerpts


@tool("check-host", Role.MONITOR)
def check_host(ctx: Context, _: ToolArguments) -> HostCheckResult:
    """Run every check, and open incidents for the findings."""
    names = check_runner.get_enabled_checks(ctx.config)
    if not ctx.read_only and not ctx.locks.is_locked(check_runner.LOOP_LOCK):
        for name in set(MONITORING_CHECKS).difference(names):
            detection.remove_check_state(ctx, name)
    all_reports = check_runner.run_checks_until_confirmed(ctx, names)
    reports = [report for report in all_reports if report.check != "self" or report.findings]
    anomalies = sorted((f for r in reports for f in r.findings), key=lambda f: -f.severity.rank)
    healthy_summary = f"{format_count(len(reports), 'check')} found nothing wrong"
    if paused_count := sum(len(report.details.get("paused", ())) for report in reports):
        healthy_summary += f", except with {format_count(paused_count, 'paused subject')}"
    return HostCheckResult(
        Status.get_worst(report.status for report in reports),
        anomalies[0].summary if anomalies else healthy_summary,
        {r.check: {**r.details, "status": r.status, "summary": r.summary} for r in reports},
        tuple(anomalies),
    )


def _create_check_tool(
    name: str, check_name: str, description: str
) -> Tool[ToolArguments, CheckToolResult]:
    def run_check(ctx: Context, _: ToolArguments) -> CheckToolResult:
        if not CHECKS[check_name].is_configured(ctx.config):
            return CheckToolResult(Status.OK, f"not checked: no {check_name} are configured")
        return CheckToolResult.from_report(*check_runner.run_checks(ctx, [check_name]))

    return Tool(name, Role.MONITOR, False, description, ToolArguments, CheckToolResult, run_check)


_MAX_POINT_COUNT = 24
_MAX_ITEM_COUNT = 40


class PeriodArguments(ToolArguments, frozen=True):
    until: Annotated[
        str, Meta(description="RFC 3339, a time of day, or an age such as 2h. Default: now.")
    ] = ""
    span: Annotated[str, Meta(description="Period length, such as 30m or 2d. Default: 1h.")] = "1h"


class ReadHistoryArguments(PeriodArguments, frozen=True):
    series: Annotated[str, Meta(description="One series to list in full, such as cpu_percent.")] = (
        ""
    )


class ShowIncidentArguments(ToolArguments, frozen=True):
    id: Annotated[str, Meta(description="An open or past incident.")]


class ReadLogArguments(ToolArguments, frozen=True):
    source: Annotated[
        str, Meta(description="The system log, a service or a file. Omit it to list the sources.")
    ] = ""
    containing: Annotated[str, Meta(description="Plain text to search for.", max_length=200)] = ""
    lines: Annotated[int, Meta(description="The maximum line count.", ge=1, le=100)] = 30
    until: Annotated[str, Meta(description="End time, as in read-history. System log only.")] = ""
    errors_only: Annotated[bool, Meta(description="For the system log only.")] = False


class SeriesSummary(FrozenStruct, frozen=True):
    mean: float
    peak: float
    peak_at: Timestamp


class IncidentSummary(FrozenStruct, frozen=True):
    id: str
    opened_at: Timestamp
    state: IncidentState
    summary: str


class HistoryResult(ToolResult, frozen=True):
    readings: dict[str, SeriesSummary]
    points: list[SamplePoint]
    incidents: list[IncidentSummary]
    """Newest first."""


class IncidentDetails(ToolResult, frozen=True):
    incident: incident_view.IncidentView
    plans: list[PlanSummary]


class ProcessList(ToolResult, frozen=True):
    by_cpu: list[Evidence]
    by_memory: list[Evidence]
    waiting_for_disk: list[str]


class LogExcerpt(ToolResult, frozen=True):
    lines: list[str]


class ChangeList(ToolResult, frozen=True):
    changes: list[ChangeRecord]
    """Newest first."""


@tool("read-history", Role.MONITOR)
def read_history(ctx: Context, args: ReadHistoryArguments) -> HistoryResult:
    """Show the mean and peak of each reading, and the incidents, in a period."""
    start, end = _parse_period(ctx, args)
    samples, now = ctx.store.samples, ctx.now().wall
    points_by_series = {
        name: samples.list_points(name, start, end, now=now) for name in samples.list_series()
    }
    if args.series and args.series not in points_by_series:
        raise AutoopsError(f'unknown series "{args.series}"; omit it to list the valid ones')
    readings = {
        name: _summarize_points(points)
        for name, points in points_by_series.items()
        if points and args.series in ("", name)
    }
    incidents = [
        IncidentSummary(i.id, i.opened_at.wall, i.state, i.finding.summary)
        for i in reversed(ctx.store.incidents.list_since(start))
        if i.opened_at.wall <= end and not i.drill
    ]
    summary = (
        f"{len(readings)} series and {format_count(len(incidents), 'incident')}, {start} to {end}"
    )
    points = _downsample_points(points_by_series.get(args.series, []))
    return HistoryResult(Status.OK, summary, readings, points, incidents[:_MAX_ITEM_COUNT])


@tool("show-incident", Role.MONITOR)
def show_incident(ctx: Context, args: ShowIncidentArguments) -> IncidentDetails:
    """Show one incident: its evidence, the actions tried, and the offered plans."""
    incident = repository.get_incident(ctx, args.id)
    plans = [] if incident.state is IncidentState.RESOLVED else responder.list_plans(ctx, incident)
    return IncidentDetails(
        Status.OK,
        incident.finding.summary,
        incident_view.build_incident_view(ctx.store, incident),
        plans,
    )


@tool("list-processes", Role.MONITOR)
def list_processes(_ctx: Context, _: ToolArguments) -> ProcessList:
    """List the processes that use the most CPU and memory now."""

    def describe_process(process: processes.ProcessSummary) -> Evidence:
        return {"pid": process.pid, "name": process.name, "user": process.user}

    by_cpu = [
        {**describe_process(p), "cpu_percent": round(cpu_percent, 1)}
        for p, cpu_percent in processes.list_top_cpu(10)
    ]
    by_memory = [
        {**describe_process(p), "memory_bytes": int(size_bytes)}
        for p, size_bytes in processes.list_top_memory(10)
    ]
    blocked = list(map(str, processes.list_blocked()))
    return ProcessList(
        Status.OK, "the processes that use the most CPU and memory", by_cpu, by_memory, blocked
    )


@tool("read-log", Role.MONITOR)
def read_log(ctx: Context, args: ReadLogArguments) -> LogExcerpt:
    """Search the end of a log, or of the output of a service or container."""
    if not args.source:
        names = log_excerpts.list_sources(ctx)
        return LogExcerpt(Status.OK, f"{format_count(len(names), 'source')} can be read", names)
    until = _parse_period(ctx, PeriodArguments(args.until))[1] if args.until else None
    lines = log_excerpts.read_excerpt(
        ctx, args.source, args.containing, args.lines, until=until, errors_only=args.errors_only
    )
    return LogExcerpt(Status.OK, f"{format_count(len(lines), 'line')} of {args.source}", lines)


@tool("list-changes", Role.MONITOR)
def list_changes(ctx: Context, args: PeriodArguments) -> ChangeList:
    """List changes to packages, files and ports, and the actions of autoops, in a period."""
    start, end = _parse_period(ctx, args)
    changes = ctx.store.records.list_since(ChangeRecord, start)
    with suppress(AutoopsError, OSError):
        changes += packages.list_recent_changes(start)
    changes += [
        ChangeRecord(entry.at.wall, "action", entry.action, f"autoops: {entry.description}")
        for entry in ctx.store.audit_log.list_since(start)
        if entry.result is ActionStatus.DONE
        # A backup does not change the host, but a long one can explain a slowdown.
        and (entry.effect is not ActionEffect.ADDITIVE or entry.duration_s >= 1)
    ]
    sorted_changes = sorted({c for c in changes if c.at <= end}, key=lambda change: -change.at)
    return ChangeList(
        Status.OK,
        f"{format_count(len(sorted_changes), 'change')}, {start} to {end}",
        sorted_changes[:_MAX_ITEM_COUNT],
    )


def _parse_period(ctx: Context, period: PeriodArguments) -> tuple[Timestamp, Timestamp]:
    try:
        end = _parse_time(period.until.strip(), ctx.now().wall)
        return Timestamp(max(end - Duration.parse(period.span), DAY)), Timestamp(max(end, DAY))
    except ValueError as error:
        raise AutoopsError(str(error)) from None


def _parse_time(text: str, now: Timestamp) -> float:
    if text.lower() in ("", "now"):
        return now
    with suppress(ValueError, OverflowError):
        return min(Timestamp.parse(text), now)
    with suppress(ValueError):
        return now - Duration.parse(text.lower().removesuffix("ago"))
    with suppress(ValueError):
        today_timestamp = datetime.combine(
            now.to_local_datetime().date(), time.fromisoformat(text.zfill(5))
        ).timestamp()
        return today_timestamp if today_timestamp <= now else today_timestamp - DAY
    raise ValueError(f'"{text}" is not a time; write it like "03:00", "2h" or "{now}"')


def _summarize_points(points: list[SamplePoint]) -> SeriesSummary:
    peak_point = max(points, key=lambda point: point.peak)
    return SeriesSummary(
        round(sum(p.mean for p in points) / len(points), 1),
        round(peak_point.peak, 1),
        peak_point.at,
    )


def _downsample_points(points: list[SamplePoint]) -> list[SamplePoint]:
    group_size = math.ceil(len(points) / _MAX_POINT_COUNT) or 1
    groups = [points[start : start + group_size] for start in range(0, len(points), group_size)]
    return [
        SamplePoint(group[0].at, summary.mean, summary.peak, sum(point.span_s for point in group))
        for group, summary in zip(groups, map(_summarize_points, groups), strict=True)
    ]


TOOLS = (
    check_host,
    _create_check_tool("check-system-health", "health", "Check CPU, memory, swap, load and disks."),
    _create_check_tool(
        "check-services", "services", "Check services, containers and failed units."
    ),
    _create_check_tool("check-eventlog", "logs", "Check the system, file and container logs."),
    _create_check_tool(
        "check-network", "network", "Check links, routes, DNS, listening ports and targets."
    ),
    _create_check_tool("check-files", "files", "Check the watched files for changes."),
    _create_check_tool("check-jobs", "jobs", "Check cron jobs, timers and scheduled tasks."),
    _create_check_tool("check-backups", "backups", "Check backups and database dumps."),
    show_incident,
    read_history,
    list_changes,
    list_processes,
    read_log,
)
