"""Handles incidents without the daemon: responds, repeats the checks and delivers the alerts."""

import math

from autoops.context import Context
from autoops.incidents import alert_delivery, alert_policy
from autoops.model import ActionStatus, AuditEntry, Incident, IncidentState
from autoops.skills.incident_response import responder
from autoops.skills.monitoring import check_runner
from autoops.state import latest_reports
from autoops.tools.registry import MONITORING_CHECKS

_MAX_WAIT_S = 20.0
"""How long a cycle waits for retries and verification, unless a service is down."""


def respond_to_all_incidents(ctx: Context) -> list[AuditEntry]:
    """Respond to the unresolved incidents, except those that a running daemon loop handles."""
    is_loop_running = not ctx.read_only and ctx.locks.is_locked(check_runner.LOOP_LOCK)

    def list_own_incidents() -> list[Incident]:
        unresolved = ctx.store.incidents.list_unresolved()
        return [
            i for i in unresolved if not (is_loop_running and i.finding.check in MONITORING_CHECKS)
        ]

    entries: list[AuditEntry] = []
    started_at, is_first_pass = ctx.now(), True
    while True:
        retry_ids = _respond_to_incidents(
            ctx, list_own_incidents(), entries, reevaluate=is_first_pass
        )
        if ctx.read_only:
            break
        if not is_first_pass:  # an alert must not wait for another incident's verification
            for receiver in alert_delivery.list_due_receivers(ctx):
                alert_delivery.deliver_backlog(ctx, receiver)
        elapsed_s = ctx.now().seconds_since(started_at)
        checks = {
            incident.finding.check
            for incident in list_own_incidents()
            if _should_wait_for(ctx, incident, elapsed_s, is_retried=incident.id in retry_ids)
        }
        if not is_loop_running:
            reports = latest_reports.read_all(ctx.store)
            checks |= {name for name, latest in reports.items() if latest.report.is_provisional}
        if not checks or elapsed_s > check_runner.CONFIRMATION_TIMEOUT_S:
            break
        ctx.clock.sleep(0 if is_first_pass else check_runner.POLL_INTERVAL_S)
        check_runner.run_checks(ctx, checks)
        is_first_pass = False
    alert_delivery.flush_outbox(ctx)
    return entries


def _should_wait_for(
    ctx: Context, incident: Incident, elapsed_s: float, *, is_retried: bool
) -> bool:
    """Return whether the cycle, which has waited `elapsed_s`, keeps waiting for `incident`."""
    if alert_policy.get_outage_alert_delay_s(incident, ctx.now()) < math.inf:
        return True
    is_verifying = incident.state is IncidentState.VERIFYING and not incident.is_flapping
    is_outage_ending = is_verifying and incident.finding.is_outage and bool(incident.healthy_since)
    return is_outage_ending or ((is_retried or is_verifying) and elapsed_s <= _MAX_WAIT_S)


def _respond_to_incidents(
    ctx: Context, incidents: list[Incident], entries: list[AuditEntry], *, reevaluate: bool
) -> set[str]:
    """Append the attempts to `entries`. Return the ids of the incidents to retry in this cycle."""
    retry_ids = set()
    for incident in incidents:
        if reevaluate or responder.is_response_due(ctx, incident):
            response = responder.respond_to_incident(ctx, incident.id)
            entries += [
                e
                for e in response.entries
                if e.result not in (ActionStatus.DEFERRED, ActionStatus.UNNEEDED)
            ]
            if (
                response.entries
                and response.retry_in_s is not None
                and response.retry_in_s < _MAX_WAIT_S
            ):
                retry_ids.add(incident.id)
    return retry_ids
