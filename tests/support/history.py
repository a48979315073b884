"""Helpers that write history to a store, for tests and benchmarks."""

from msgspec.structs import replace

from autoops import __version__
from autoops.host.process_identity import get_own_identity
from autoops.incidents import lifecycle
from autoops.model import (
    ActionEffect,
    ActionStatus,
    AuditEntry,
    CheckReport,
    Finding,
    IncidentState,
    Status,
    generate_id,
)
from autoops.state import cycle_runs, heartbeat, latest_reports
from autoops.state.claude_usage import ClaudeUsageRecord
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.tools.backups import records
from autoops.tools.faults.registry import DRILLS
from autoops.tools.registry import CHECKS

SECRET = "hunter2"
"""Included in every subject, summary and reason, so that a test can detect a leak."""


def record_heartbeat(ctx):
    now = ctx.now()
    heartbeat.save_heartbeat(
        ctx.store, heartbeat.DaemonHeartbeat(get_own_identity(), now, now, __version__, False, True)
    )


def save_check_report(ctx, check, *findings, **details):
    report = CheckReport(check, SECRET, findings, details=details)
    latest_reports.save(ctx.store, latest_reports.LatestReport(ctx.now(), report))


def add_incident(ctx, state=IncidentState.ESCALATED, drill=None, repairs=()):
    """Add an incident for a crashed service. `repairs` are pairs of action name and result."""
    finding = Finding("services", f"{SECRET}-{generate_id()}", "crashed", Status.CRITICAL, SECRET)
    incident = replace(lifecycle.open_incident(finding, ctx.now(), drill), state=state)
    ctx.store.incidents.save(incident)
    for action, result in repairs:
        entry_fields = (action, ActionEffect.DISRUPTIVE, (SECRET,), SECRET, SECRET, result)
        ctx.store.audit_log.add(
            AuditEntry(generate_id(), ctx.now(), "rules", *entry_fields, incident=incident.id)
        )
    return incident


def add_drill_result(ctx, fault, outcome=DrillOutcome.PASSED, scope="canary", clean=True):
    ctx.store.records.add(
        DrillResult(ctx.now().wall, fault, scope, outcome, 1.5, 4.0, clean, SECRET)
    )


def add_backup_run(ctx, job, outcome=records.BackupOutcome.COMPLETE):
    ctx.store.records.add(records.BackupRun(ctx.now().wall, job, outcome, SECRET, source_bytes=7))


def populate_store(ctx):
    """Add data for every check, drill and cycle, two backups, Claude and an escalated incident."""
    now = ctx.now()
    record_heartbeat(ctx)
    for check in CHECKS:
        save_check_report(ctx, check)
    save_check_report(ctx, "backups", jobs=[{"name": "site", "place": f"/mnt/{SECRET}"}])
    incident = add_incident(ctx, repairs=[("restart-service", ActionStatus.DONE)])
    save_check_report(ctx, "services", incident.finding)
    for cycle in ("daily-ops", "infra", "redteam"):
        cycle_runs.save_run(
            ctx.store, cycle_runs.CycleRun(now.wall, cycle, now, 1.0, Status.OK, 3600)
        )
    for fault in DRILLS:
        add_drill_result(ctx, fault)
    for job in ("site", "autoops"):
        add_backup_run(ctx, job)
        ctx.store.records.add(records.RestoreTestRun(now.wall, job, "v1", True, SECRET))
    ctx.store.records.add(ClaudeUsageRecord(now.wall, "investigate", 0.25))
