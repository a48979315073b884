"""The current state of the machine, read from the store for `status`, the dashboard and metrics."""

import socket
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from autoops.context import Context
from autoops.model import (
    Cycle,
    Evidence,
    Finding,
    FrozenStruct,
    Incident,
    IncidentState,
    Instant,
    Status,
)
from autoops.reporting.incident_view import IncidentView, build_incident_view
from autoops.state import claude_usage, cycle_runs, drill_lease, heartbeat, latest_reports, pauses
from autoops.state.proven_repairs import ProvenRepair, list_proven_repairs
from autoops.tools.alerts import outbox
from autoops.tools.registry import CHECKS
from autoops.units import Duration, Timestamp


class MonitorStatus(FrozenStruct, frozen=True):
    """What monitors the host. `kind` is "resident" (the daemon), "scheduler" or "nothing"."""

    kind: str
    summary: str
    pid: int | None = None
    since: Timestamp | None = None
    last_seen: Timestamp | None = None
    watch_only: bool = False


class CheckView(FrozenStruct, frozen=True):
    status: Status
    """UNKNOWN if the report is stale. Findings that a drill caused do not count."""
    summary: str
    at: Timestamp
    stale: bool
    findings: tuple[Finding, ...]
    """Excludes the findings of paused subjects."""
    details: Evidence
    samples: dict[str, float]


class CycleView(FrozenStruct, frozen=True):
    at: Timestamp
    status: Status
    lead: str
    overdue: bool
    reason: str = msgspec.field(default="", name="why")


class AlertDeliveryStatus(FrozenStruct, frozen=True):
    receiver_count: int = msgspec.field(name="receivers")
    pending_count: int = msgspec.field(name="waiting")
    last_delivered: Timestamp | None
    errors: tuple[str, ...] = msgspec.field(name="problems")


class PauseView(FrozenStruct, frozen=True):
    subject: str
    caller: str = msgspec.field(name="by")
    remaining_s: Duration = msgspec.field(name="left_s")


class SuppressedFinding(FrozenStruct, frozen=True):
    """A finding or an incident that sets no status, because its subject is paused."""

    check: str
    subject: str
    summary: str
    reason: str = msgspec.field(name="why")


class Overview(FrozenStruct, frozen=True):
    status: Status
    host: str
    monitor: MonitorStatus = msgspec.field(name="watcher")
    checks: dict[str, CheckView]
    incidents: tuple[IncidentView, ...]
    """Only unresolved incidents."""
    cycles: dict[Cycle, CycleView]
    alerts: AlertDeliveryStatus
    pauses: tuple[PauseView, ...]
    claude: claude_usage.ClaudeUsageSummary
    """The usage since local midnight."""
    suppressed: tuple[SuppressedFinding, ...] = msgspec.field(name="excused")
    proven_repairs: tuple[ProvenRepair, ...] = ()
    """The repairs with the policy `"proven"`. A missing proof sets no status."""

    def find_suppressed(self, check: str, subject: str) -> SuppressedFinding | None:
        return next((e for e in self.suppressed if (e.check, e.subject) == (check, subject)), None)

    @property
    def actionable_incidents(self) -> list[IncidentView]:
        """The unresolved incidents that neither a drill nor a pause accounts for."""
        return [
            i for i in self.incidents if not (i.drill or self.find_suppressed(i.check, i.subject))
        ]


def build_overview(ctx: Context) -> Overview:
    now = ctx.now()
    monitor, cycle_states = _get_monitor_status(ctx, now), _get_cycle_states(ctx, now)
    reports = latest_reports.read_all(ctx.store)

    def get_pause_reason(check: str, subject: str) -> str:
        window_reasons = reports[check].window_reasons if check in reports else {}
        return pauses.get_manual_pause_reason(ctx, subject, check) or window_reasons.get(
            subject, ""
        )

    unresolved = ctx.store.incidents.list_unresolved()
    incidents = tuple(build_incident_view(ctx.store, incident) for incident in unresolved)
    drill_subjects = {
        (incident.check, incident.subject) for incident in incidents if incident.drill
    }
    drill_subjects.update(lease.subjects if (lease := drill_lease.get_lease(ctx)) else ())
    checks = _get_check_states(
        reports, unresolved, get_pause_reason, drill_subjects, monitor, cycle_states
    )
    findings: list[Finding | IncidentView] = [*incidents]
    findings += (finding for latest in reports.values() for finding in latest.report.findings)
    suppressed = {
        (t.check, t.subject): SuppressedFinding(t.check, t.subject, t.summary, reason)
        for t in findings
        if t.severity is not Status.UNKNOWN and (reason := get_pause_reason(t.check, t.subject))
    }
    pause_views = tuple(
        PauseView(pause.subject, pause.caller, pause.get_remaining(now))
        for pause in pauses.list_active(ctx)
    )
    view = Overview(
        status=Status.UNKNOWN,
        host=socket.gethostname(),
        monitor=monitor,
        checks=checks,
        incidents=incidents,
        cycles=cycle_states,
        alerts=_get_alert_status(ctx),
        pauses=pause_views,
        claude=claude_usage.get_usage_today(ctx.store, now.wall),
        suppressed=tuple(suppressed.values()),
        proven_repairs=tuple(list_proven_repairs(ctx)),
    )
    statuses = [
        Status.UNKNOWN if monitor.kind == "nothing" else Status.OK,
        *(check.status for check in checks.values()),
        *(i.severity for i in view.actionable_incidents if i.state is not IncidentState.VERIFYING),
    ]
    return replace(view, status=Status.get_worst(statuses))


def list_backup_jobs(ctx: Context) -> list[str]:
    """Return the names of the backup jobs, without canaries.

    They come from the stored report, because the user may be unable to read the configuration.
    """
    latest = latest_reports.read(ctx.store, "backups")
    jobs = latest.report.details.get("jobs", ()) if latest else ()
    return [
        job["name"] for job in jobs if not Path(job["place"]).is_relative_to(ctx.home.drills_dir)
    ]


def _get_monitor_status(ctx: Context, now: Instant) -> MonitorStatus:
    last_heartbeat = heartbeat.get_last_heartbeat(ctx.store)
    run = cycle_runs.get_last_run(ctx.store, Cycle.MONITORING)
    if last_heartbeat and last_heartbeat.is_live(now):
        uptime = Duration(now.seconds_since(last_heartbeat.started_at))
        summary = f"running for {uptime} (process {last_heartbeat.process.pid})"
        summary += ", in watch-only mode" if last_heartbeat.watch_only else ""
        return MonitorStatus(
            "resident",
            summary,
            last_heartbeat.process.pid,
            last_heartbeat.started_at.wall,
            last_heartbeat.at.wall,
            last_heartbeat.watch_only,
        )
    if run and (not last_heartbeat or run.started_at.seconds_since(last_heartbeat.at) > 0):
        age = Duration(round(now.seconds_since(run.started_at)))
        kind = "nothing" if run.is_overdue(now) else "scheduler"
        return MonitorStatus(kind, f"the last monitoring cycle ran {age} ago", last_seen=run.at)
    if not last_heartbeat:
        return MonitorStatus("nothing", "autoops has not run here yet")
    verb = "was stopped" if last_heartbeat.stopped else "stopped reporting"
    age = Duration(round(now.seconds_since(last_heartbeat.at)))
    return MonitorStatus("nothing", f"autoops {verb} {age} ago", last_seen=last_heartbeat.at.wall)


def _get_cycle_states(ctx: Context, now: Instant) -> dict[Cycle, CycleView]:
    runs = filter(None, (cycle_runs.get_last_run(ctx.store, cycle) for cycle in Cycle))
    return {r.cycle: CycleView(r.at, r.status, r.lead, r.is_overdue(now), r.reason) for r in runs}


def _get_check_states(
    reports: dict[str, latest_reports.LatestReport],
    unresolved: list[Incident],
    get_pause_reason: Callable[[str, str], str],
    drill_subjects: set[tuple[str, str]],
    monitor: MonitorStatus,
    cycle_states: dict[Cycle, CycleView],
) -> dict[str, CheckView]:
    states = {}
    for name, latest in reports.items():
        report = pauses.suppress_paused_findings(
            latest.report.add_incidents(unresolved), lambda f: get_pause_reason(f.check, f.subject)
        )
        is_stale = (
            Cycle.INFRA in cycle_states and cycle_states[Cycle.INFRA].overdue
            if name in CHECKS and CHECKS[name].cycle is Cycle.INFRA
            else monitor.kind == "nothing"
        )
        severities = (
            f.severity for f in report.findings if (name, f.subject) not in drill_subjects
        )
        status = Status.UNKNOWN if is_stale else Status.get_worst(severities)
        states[name] = CheckView(
            status,
            report.summary,
            latest.at.wall,
            is_stale,
            report.findings,
            report.details,
            report.samples,
        )
    return states


def _get_alert_status(ctx: Context) -> AlertDeliveryStatus:
    backlog = ctx.store.outbox.count_pending()
    # A user who cannot read the configured receivers sees every recorded failure.
    failures = (
        outbox.list_current_failures(ctx)
        if ctx.config.notify.receivers
        else outbox.load_failures(ctx.store).values()
    )
    last_heartbeat = heartbeat.get_last_heartbeat(ctx.store)
    return AlertDeliveryStatus(
        receiver_count=len(ctx.config.notify.receivers)
        or (last_heartbeat.receiver_count if last_heartbeat else 0),
        pending_count=max(backlog.values(), default=0),
        last_delivered=ctx.store.outbox.get_last_delivery_time(),
        errors=tuple(f"{failure.label}: {failure.error}" for failure in failures),
    )
