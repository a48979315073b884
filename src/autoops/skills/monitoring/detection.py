"""Turns a check's reports into incidents and history."""

from collections import defaultdict

from msgspec.structs import replace

from autoops.context import Context
from autoops.incidents import lifecycle, repository
from autoops.model import (
    INTERNAL_ERROR,
    CheckReport,
    Finding,
    Incident,
    IncidentState,
    Instant,
    Status,
)
from autoops.skills.monitoring import flapping, full_disks
from autoops.state import drill_lease, latest_reports, pauses
from autoops.state.service_evidence import ServiceEvidence
from autoops.store import Store
from autoops.units import MINUTE

UNKNOWN_MIN_DURATION_S = MINUTE
"""How long a subject may go unchecked before that is an incident, unless a bug is the cause."""
DRILL_GRACE_PERIOD_S = 15 * MINUTE
"""A drill's incident that is this old after the drill has ended is treated as a real one."""
SAVE_INTERVAL_S = 15.0


def remove_check_state(ctx: Context, check: str) -> None:
    """Close the incidents and delete the latest report of `check`, which has been disabled."""
    for incident in ctx.store.incidents.list_unresolved(check):
        repository.close_incident(ctx, incident.id, "it is no longer monitored")
    latest_reports.delete(ctx.store, check)


class IncidentDetector:
    """Processes the reports of one check. An unchanged report costs one query and no write."""

    def __init__(self, store: Store, check: str) -> None:
        self._check = check
        self._unknown_since = store.key_value.get(f"unknown:{check}", dict[str, Instant]) or {}
        self._samples: defaultdict[str, list[float]] = defaultdict(list)
        self._saved_report: latest_reports.LatestReport | None = None

    def update_incidents(
        self, ctx: Context, report: CheckReport, started_at: Instant
    ) -> list[Incident]:
        """Apply the report of a run that began at `started_at`. Return unresolved incidents."""
        findings = {finding.subject: finding for finding in report.findings}
        is_check_unknown = (
            self._check in findings and findings[self._check].severity is Status.UNKNOWN
        )
        restarted_subjects = {
            change.subject for change in report.changes if change.kind == "restart"
        }
        unresolved = []
        for stored_incident in ctx.store.incidents.list_unresolved(self._check):
            incident, subject = stored_incident, stored_incident.finding.subject
            event = _interpret_absence(incident, report)
            if subject in restarted_subjects:
                incident = self._apply_event(
                    ctx, incident, lifecycle.RepairSuperseded(), started_at
                )
            if finding := findings.pop(subject, None):
                event = _interpret_finding(incident, finding)
            elif is_check_unknown or subject in report.pending or _is_being_repaired(ctx, incident):
                event = lifecycle.CheckInconclusive()
            unresolved.append(self._apply_event(ctx, incident, event, started_at))
        self._track_unknown(ctx, report, started_at)
        unresolved += filter(
            None, (self._open_incident(ctx, f, started_at) for f in findings.values())
        )
        return [incident for incident in unresolved if incident.state is not IncidentState.RESOLVED]

    def save_report(self, ctx: Context, report: CheckReport) -> None:
        """Save changes at once, and the samples and the report every `SAVE_INTERVAL_S`."""
        now = ctx.now()
        for change in report.changes:
            ctx.store.records.add(change)
            ctx.log(f"noted: {change.summary}")
        for series, value in report.samples.items():
            self._samples[series].append(value)
        if (
            self._is_save_due(now)
            or not self._saved_report
            or _get_report_signature(report) != _get_report_signature(self._saved_report.report)
        ):
            window_reasons = {
                finding.subject: reason
                for finding in report.findings
                if (
                    reason := pauses.get_maintenance_reason(ctx, finding.subject, report.check)
                    or pauses.get_scoped_pause_reason(ctx, finding)
                )
            }
            latest = self._saved_report = latest_reports.LatestReport(
                now, replace(report, changes=()), window_reasons
            )
            ctx.store.run_in_transaction(lambda: self._write_report(ctx.store, latest))
            self._samples.clear()

    def _write_report(self, store: Store, latest: latest_reports.LatestReport) -> None:
        latest_reports.save(store, latest)
        store.samples.add(latest.at.wall, self._samples)

    def _is_save_due(self, now: Instant) -> bool:
        return (
            self._saved_report is None
            or now.seconds_since(self._saved_report.at) >= SAVE_INTERVAL_S
        )

    def _apply_event(
        self, ctx: Context, incident: Incident, event: lifecycle.IncidentEvent, started_at: Instant
    ) -> Incident:
        now = ctx.now()
        if isinstance(event, lifecycle.FindingObserved) and _has_outlived_drill(ctx, incident, now):
            return repository.close_incident(
                ctx, incident.id, "it outlasted its drill, so it is treated as a real problem"
            )
        updated = lifecycle.apply_event(incident, event, now)
        is_minor_update = replace(updated, finding=incident.finding) == incident and not (
            lifecycle.has_finding_changed(incident.finding, updated.finding)
        )
        if updated == incident or (is_minor_update and not self._is_save_due(now)):
            return incident

        def predates_repair(current: Incident) -> bool:
            return (
                current.repaired_at is not None
                and started_at.seconds_since(current.repaired_at) < 0
            )

        return repository.record_event(ctx, incident.id, event, should_skip=predates_repair)

    def _track_unknown(self, ctx: Context, report: CheckReport, now: Instant) -> None:
        subjects = [f.subject for f in report.findings if f.severity is Status.UNKNOWN]
        unknown_since = {subject: self._unknown_since.get(subject, now) for subject in subjects}
        if unknown_since != self._unknown_since:
            self._unknown_since = unknown_since
            ctx.store.key_value.put(f"unknown:{self._check}", unknown_since)

    def _open_incident(self, ctx: Context, finding: Finding, now: Instant) -> Incident | None:
        unknown_since = self._unknown_since.get(finding.subject)
        is_recent = unknown_since and now.seconds_since(unknown_since) < UNKNOWN_MIN_DURATION_S
        if is_recent and finding.kind != INTERNAL_ERROR:
            return None
        if pauses.get_finding_pause_reason(ctx, finding):
            return None
        lease = drill_lease.get_lease(ctx)
        drill_id = lease.id if lease and lease.covers_finding(finding) else None
        if drill_id and lease and lease.halt_reason:  # the drill's canary is being removed
            return None
        if not drill_id and (cause := full_disks.find_causing_incident(ctx.store, finding, now)):
            _add_affected(ctx, cause, finding)
            return None
        if not drill_id and (
            previous_incident := flapping.find_relapsed_incident(ctx.store, finding, now)
        ):
            return repository.record_event(
                ctx, previous_incident.id, lifecycle.FailureRecurred(finding)
            )
        incident = lifecycle.open_incident(finding, ctx.now(), drill_id)
        ctx.store.incidents.save(incident)
        label = " (drill)" if drill_id else ""
        ctx.log(f"incident {incident.id} opened{label}: {finding.summary}", finding.severity)
        return incident


def _interpret_finding(incident: Incident, finding: Finding) -> lifecycle.IncidentEvent:
    previous_finding = incident.finding
    if incident.state is IncidentState.VERIFYING and ServiceEvidence.from_finding(finding).starting:
        # After a kill or a freeze, a slow start does not mean that the restart failed. After any
        # other failure, the start may be waiting for the same cause, which an operator then fixes.
        if (evidence := ServiceEvidence.from_finding(previous_finding)).killed or evidence.frozen:
            return lifecycle.CheckInconclusive()
        if previous_finding.is_outage and not previous_finding.is_expected:
            return lifecycle.FindingObserved(
                replace(finding, severity=previous_finding.severity, is_expected=False)
            )
    # Routine work does not excuse a failure that had begun before it.
    if finding.is_expected and not previous_finding.is_expected:
        return lifecycle.CheckInconclusive()
    return lifecycle.FindingObserved(finding)


def _interpret_absence(incident: Incident, report: CheckReport) -> lifecycle.IncidentEvent:
    """Return the event for a subject without a finding.

    It is healthy, unless it is a service that is manually stopped or no longer configured.
    """
    services, finding = report.details.get("services"), incident.finding
    if services is None or not finding.is_outage or incident.healthy_since or incident.drill:
        return lifecycle.CheckPassed()
    state = next(
        (service["state"] for service in services if service["name"] == finding.subject), None
    )
    if state is None:
        return lifecycle.Closed("it is no longer configured")
    return (
        lifecycle.Closed("it was stopped on request")
        if state == "held"
        else lifecycle.CheckPassed()
    )


def _add_affected(ctx: Context, cause: Incident, finding: Finding) -> None:
    names = (finding.subject, *ServiceEvidence.from_finding(finding).affected)
    repository.update_incident(
        ctx,
        cause.id,
        lambda current: replace(current, affected=tuple(dict.fromkeys(current.affected + names))),
    )


def _is_being_repaired(ctx: Context, incident: Incident) -> bool:
    """Return whether a repair is running. A check can see its effect before it is recorded."""
    is_stabilizing = (
        incident.state is IncidentState.VERIFYING and incident.healthy_since is not None
    )
    return not is_stabilizing and ctx.locks.is_locked(
        repository.get_response_lock_name(incident.id)
    )


def _has_outlived_drill(ctx: Context, incident: Incident, now: Instant) -> bool:
    if not incident.drill or now.seconds_since(incident.opened_at) < DRILL_GRACE_PERIOD_S:
        return False
    lease = drill_lease.get_lease(ctx)
    return lease is None or lease.id != incident.drill


def _get_report_signature(report: CheckReport) -> object:
    return (report.pending, [(f.subject, f.kind, f.severity) for f in report.findings])
