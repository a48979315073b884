"""Builds Prometheus metrics from the store, without running a check.

Labels contain only fixed words and the names of jobs: never a subject, a path or a summary.
Drills appear only in the `drill` metrics. There are no counters: pruning the history would decrease
one, and Prometheus would interpret that as a burst of new events.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from autoops import __version__
from autoops.codec import escape_control_characters
from autoops.config.backups import BUILTIN_JOB_NAME
from autoops.config.web import TEXTFILE_INTERVAL_S
from autoops.context import Context
from autoops.errors import HostError, format_error
from autoops.host import atomic_write
from autoops.model import ActionStatus, Cycle, IncidentState, Status
from autoops.reporting.overview import Overview, build_overview, list_backup_jobs
from autoops.state import cycle_runs, heartbeat
from autoops.state.drill_results import DrillResult
from autoops.store import queries
from autoops.tools.backups import records as backups
from autoops.tools.faults.registry import DRILL_DESCRIPTIONS
from autoops.units import DAY, Timestamp

_UNRESOLVED_STATES = [state for state in IncidentState if state is not IncidentState.RESOLVED]
_SEVERITIES = [status for status in Status if status is not Status.OK]
_REPAIR_STATUSES = (
    ActionStatus.DONE,
    ActionStatus.FAILED,
    ActionStatus.UNCERTAIN,
    ActionStatus.REFUSED,
    ActionStatus.WITHHELD,
)

type Labels = dict[str, str]


def render(ctx: Context) -> str:
    """Return the metrics in the Prometheus text format, version 0.0.4."""
    return generate_latest(_HostCollector(ctx)).decode()


def write_textfile(ctx: Context, path: Path) -> None:
    """Replace `path` atomically, so that node_exporter never reads a partial file."""
    text = render(ctx)
    try:
        atomic_write.write_public(path, text)
    except OSError as error:
        cause = error.strerror or format_error(error)
        raise HostError(
            f"cannot write the metrics to {path}: {cause}; name a file in node_exporter's"
            " --collector.textfile.directory"
        ) from None


def collect_metric_families(ctx: Context) -> list[Metric]:
    """Return the metric families that have at least one sample."""
    view = build_overview(ctx)
    collectors = (
        _collect_heartbeat_metrics,
        _collect_check_metrics,
        _collect_incident_metrics,
        _collect_alert_metrics,
        _collect_backup_metrics,
        _collect_job_metrics,
        _collect_drill_metrics,
        _collect_proof_metrics,
        _collect_claude_metrics,
    )
    return [family for collector in collectors for family in collector(ctx, view) if family.samples]


class _HostCollector(Collector):
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def collect(self) -> list[Metric]:
        return collect_metric_families(self._ctx)


def _build_labeled_gauge(
    name: str, help_text: str, samples: Iterable[tuple[Labels, float | None]]
) -> Metric:
    """Build a gauge from `samples`, omitting those whose value is None."""
    family = Metric(f"autoops_{name}", help_text, "gauge")
    for labels, value in samples:
        if value is not None:
            family.add_sample(family.name, {k: str(v) for k, v in labels.items()}, float(value))
    return family


def _build_gauge(name: str, help_text: str, value: float | None) -> Metric:
    return _build_labeled_gauge(name, help_text, [({}, value)])


def _collect_heartbeat_metrics(ctx: Context, view: Overview) -> Iterator[Metric]:
    monitor, last_heartbeat = view.monitor, heartbeat.get_last_heartbeat(ctx.store)
    version = (
        last_heartbeat.version if last_heartbeat and monitor.kind == "resident" else __version__
    )
    yield _build_labeled_gauge(
        "info",
        "The version, and what monitors the host: resident (the daemon), scheduler or nothing.",
        [({"version": version, "watcher": monitor.kind}, 1)],
    )
    yield _build_gauge(
        "watching",
        "Whether the daemon is running, or scheduled monitoring cycles are on time.",
        monitor.kind != "nothing",
    )
    yield _build_gauge(
        "heartbeat_timestamp_seconds",
        "The last daemon heartbeat or scheduled monitoring cycle; 0 if there was none.",
        monitor.last_seen or 0,
    )
    run = (
        cycle_runs.get_last_run(ctx.store, Cycle.MONITORING)
        if monitor.kind == "scheduler"
        else None
    )
    refresh_s = max(TEXTFILE_INTERVAL_S, (run.interval_s or 0) + run.duration_s if run else 0)
    yield _build_gauge(
        "expiry_timestamp_seconds",
        "When these metrics will have missed two refreshes, if they are read from a file.",
        ctx.now().wall + 2 * refresh_s + 60,
    )
    yield _build_labeled_gauge(
        "cycle_last_run_timestamp_seconds",
        "When the cycle last ended.",
        (({"cycle": name}, cycle.at) for name, cycle in view.cycles.items()),
    )
    # The daemon monitors continuously, so a manual monitoring cycle must not become overdue.
    yield _build_labeled_gauge(
        "cycle_overdue",
        "Whether the cycle has missed two scheduled runs.",
        (
            ({"cycle": n}, cycle.overdue)
            for n, cycle in view.cycles.items()
            if n is not Cycle.MONITORING
        ),
    )
    yield _build_gauge("pauses", "Active pauses that an operator started.", len(view.pauses))
    yield _build_gauge(
        "paused_findings",
        "Findings that a pause or a maintenance window suppresses.",
        len(view.suppressed),
    )


def _collect_check_metrics(_: Context, view: Overview) -> Iterator[Metric]:
    yield _build_labeled_gauge(
        "check_status",
        "1 for the status of the check's last run. A stale result is unknown.",
        (
            ({"check": name, "status": status.lower()}, status is check.status)
            for name, check in view.checks.items()
            for status in Status
        ),
    )
    yield _build_labeled_gauge(
        "check_last_look_timestamp_seconds",
        "When the check's last result was stored.",
        (({"check": name}, check.at) for name, check in view.checks.items()),
    )


def _collect_incident_metrics(ctx: Context, view: Overview) -> Iterator[Metric]:
    incidents = view.actionable_incidents
    counts = Counter((incident.severity, incident.state) for incident in incidents)
    yield _build_labeled_gauge(
        "incidents",
        "Unresolved incidents, except those of paused subjects.",
        (
            ({"severity": severity.lower(), "state": state}, counts[severity, state])
            for severity in _SEVERITIES
            for state in _UNRESOLVED_STATES
        ),
    )
    oldest_opened_at = {
        (i.check, i.kind, i.severity.lower(), i.state): i.opened_at for i in reversed(incidents)
    }
    names = ("check", "kind", "severity", "state")
    yield _build_labeled_gauge(
        "incident_start_timestamp_seconds",
        "When the oldest unresolved incident with these labels was opened.",
        (
            (dict(zip(names, label_values, strict=True)), opened_at)
            for label_values, opened_at in oldest_opened_at.items()
        ),
    )
    since = ctx.now().wall - DAY
    opened_counts = dict.fromkeys(view.checks, 0) | queries.count_incidents_by_check(
        ctx.store, since
    )
    yield _build_labeled_gauge(
        "recent_incidents",
        "Incidents opened in the last 24 hours.",
        (({"check": name}, count) for name, count in opened_counts.items()),
    )
    repair_counts = queries.count_repairs_by_result(ctx.store, since)
    yield _build_labeled_gauge(
        "recent_repairs",
        "Repairs attempted in the last 24 hours.",
        (({"result": result}, repair_counts.get(result, 0)) for result in _REPAIR_STATUSES),
    )


def _collect_alert_metrics(_: Context, view: Overview) -> Iterator[Metric]:
    alerts = view.alerts
    yield _build_gauge(
        "alerts_waiting", "Alerts that wait for delivery to a receiver.", alerts.pending_count
    )
    yield _build_gauge(
        "alert_last_delivery_timestamp_seconds",
        "When an alert was last delivered.",
        alerts.last_delivered,
    )


def _collect_backup_metrics(ctx: Context, _: Overview) -> Iterator[Metric]:
    runs = queries.list_latest_per_group(ctx.store, backups.BackupRun, "job", "outcome", "doubt")
    restore_tests = queries.list_latest_per_group(
        ctx.store, backups.RestoreTestRun, "job", "passed"
    )
    last_runs = {run.job: run for run in runs}
    successful_runs = {run.job: run for run in runs if run.outcome.is_success and not run.suspicion}
    last_restore_tests = {test.job: test for test in restore_tests}
    passed_restore_tests = {test.job: test for test in restore_tests if test.passed}
    # Not every job in `last_runs`: the history also contains jobs that were removed.
    names = list_backup_jobs(ctx) + [BUILTIN_JOB_NAME] * (BUILTIN_JOB_NAME in last_runs)
    # Prometheus reserves the label `job`.
    labels_by_job = {job: {"backup": escape_control_characters(job)} for job in names}
    yield _build_labeled_gauge(
        "backup_last_success_timestamp_seconds",
        "When a run last ended with a verified backup that is not suspect; 0 if none has.",
        (
            (labels, successful_runs[job].at if job in successful_runs else 0)
            for job, labels in labels_by_job.items()
        ),
    )
    yield _build_labeled_gauge(
        "backup_complete",
        "Whether the last run was complete, and not partial, suspect, unverified or failed.",
        (
            (labels_by_job[j], run.outcome is backups.BackupOutcome.COMPLETE)
            for j, run in last_runs.items()
            if j in labels_by_job
        ),
    )
    yield _build_labeled_gauge(
        "backup_source_bytes",
        "The size of the sources at the last verified backup.",
        (
            (labels_by_job[job], run.source_bytes)
            for job, run in successful_runs.items()
            if job in labels_by_job
        ),
    )
    yield _build_labeled_gauge(
        "restore_passed",
        "Whether the last restore test passed.",
        (
            (labels_by_job[job], restore_test.passed)
            for job, restore_test in last_restore_tests.items()
            if job in labels_by_job
        ),
    )
    yield _build_labeled_gauge(
        "restore_last_success_timestamp_seconds",
        "When a restore test last passed; 0 if none has.",
        (
            (labels, passed_restore_tests[job].at if job in passed_restore_tests else 0)
            for job, labels in labels_by_job.items()
        ),
    )


def _collect_job_metrics(_: Context, view: Overview) -> Iterator[Metric]:
    rows = view.checks["jobs"].details.get("jobs", ()) if "jobs" in view.checks else ()
    jobs = [({"name": escape_control_characters(row["name"])}, row) for row in rows]
    yield _build_labeled_gauge(
        "job_last_success_timestamp_seconds",
        "When the scheduled job last succeeded; 0 if it has not.",
        (
            (labels, Timestamp.parse(row["last_success"]) if row["last_success"] else 0)
            for labels, row in jobs
        ),
    )
    for name, key, help_text in (
        ("job_last_duration_seconds", "duration_s", "How long the job's last run took."),
        ("job_last_exit_code", "exit_code", "The last run's exit code; negative for a signal."),
        ("job_output_bytes", "output_bytes", "The size of the job's last output file."),
    ):
        yield _build_labeled_gauge(name, help_text, ((labels, row[key]) for labels, row in jobs))


def _collect_drill_metrics(ctx: Context, _: Overview) -> Iterator[Metric]:
    """Yield the drill metrics. A skipped or aborted drill counts only if it was not cleaned up."""
    results = [
        result
        for result in queries.list_latest_per_group(
            ctx.store,
            DrillResult,
            "fault",
            "scope",
            "service",
            "outcome",
            "clean",
            "exceeded_limit",
        )
        if result.fault in DRILL_DESCRIPTIONS and (result.is_scored or not result.clean)
        if not (result.service and ctx.config.services) or ctx.config.find_service(result.service)
    ]
    # Labels name no service, so a failure on one service overrides a later pass on another.
    last_by_service = {(result.title, result.scope): result for result in results}.values()
    last_results = {
        (result.fault, result.scope): result
        for result in sorted(last_by_service, key=lambda result: (result.is_failure, result.at))
    }
    last_passed_at = {
        (result.fault, result.scope): result.at for result in results if not result.is_failure
    }
    drills = [({"fault": r.fault, "scope": r.scope}, r) for r in last_results.values()]
    yield _build_labeled_gauge(
        "drill_passed",
        "Whether the last scored run of the drill passed and was cleaned up.",
        ((labels, not result.is_failure) for labels, result in drills),
    )
    yield _build_labeled_gauge(
        "drill_last_success_timestamp_seconds",
        "When the drill last passed; 0 if it has only failed.",
        (
            (labels, last_passed_at.get((result.fault, result.scope), 0))
            for labels, result in drills
        ),
    )
    yield _build_labeled_gauge(
        "drill_detection_seconds",
        "Time from the injection to the incident, in the last scored run.",
        ((labels, result.detect_s) for labels, result in drills),
    )
    yield _build_labeled_gauge(
        "drill_recovery_seconds",
        "Time from the injection to a stable recovery, in the last scored run.",
        ((labels, result.recover_s) for labels, result in drills),
    )


def _collect_proof_metrics(_: Context, view: Overview) -> Iterator[Metric]:
    expiry_times = [repair.expires_at for repair in view.proven_repairs]
    yield _build_gauge(
        "unproven_repairs",
        "Repairs with the policy proven that need approval, because they have no current proof.",
        expiry_times.count(None) if expiry_times else None,
    )
    yield _build_gauge(
        "proof_next_expiry_timestamp_seconds",
        "When the first current proof of a repair with the policy proven expires.",
        min(filter(None, expiry_times), default=None),
    )


def _collect_claude_metrics(_: Context, view: Overview) -> Iterator[Metric]:
    usage = view.claude
    yield _build_gauge("claude_today_usd", "What Claude has cost since local midnight.", usage.usd)
    yield _build_labeled_gauge(
        "claude_today_calls",
        "Calls of Claude since local midnight.",
        [({"result": "done"}, usage.calls - usage.failed), ({"result": "failed"}, usage.failed)],
    )
