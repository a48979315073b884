"""Decides when an incident is alerted: once, on each change, and then at growing intervals."""

import math

from msgspec.structs import replace

from autoops import guard
from autoops.context import Context
from autoops.incidents import repository
from autoops.model import ActionStatus, AlertState, Incident, IncidentState, Instant
from autoops.tools.alerts import outbox
from autoops.units import DAY, MINUTE
lazy from autoops.incidents import alert_messages
lazy from autoops.tools.alerts.actions import Escalate

MIN_UPDATE_INTERVAL_S = 5 * MINUTE
"""A change that is not urgent waits this long after the last alert, so that changes are batched."""
OUTAGE_ALERT_DELAY_S = 25.0
"""An outage is alerted this long after its detection, even if a repair is in progress."""


def is_alert_due(ctx: Context, incident: Incident, now: Instant) -> bool:
    alert_state = incident.alert_state
    began_flapping = incident.is_flapping and not (alert_state and alert_state.is_flapping)
    if began_flapping or get_outage_alert_delay_s(incident, now) == 0:
        return True
    if incident.state not in (IncidentState.ESCALATED, IncidentState.AWAITING_APPROVAL):
        return False
    if alert_state is None or _is_urgent(incident, alert_state):
        return True
    if alert_state.fingerprint != _get_fingerprint(incident):
        return now.seconds_since(alert_state.sent_at) >= MIN_UPDATE_INTERVAL_S
    reminder_delay_s = min(
        ctx.config.notify.remind_after * 2.0 ** min(alert_state.reminder_count, 20), 7 * DAY
    )
    return now.seconds_since(alert_state.sent_at) >= reminder_delay_s


def get_outage_alert_delay_s(incident: Incident, now: Instant) -> float:
    """Return the time until an outage must be alerted; infinite if no such alert is needed."""
    failed_at, alert_state = incident.failed_at, incident.alert_state
    is_down = (incident.finding.is_outage or incident.affected) and not incident.healthy_since
    is_alerted = (
        alert_state
        and alert_state.sent_at.seconds_since(failed_at) >= 0
        and alert_state.has_affected == bool(incident.affected)
    )
    if not is_down or is_alerted or incident.state is IncidentState.RESOLVED:
        return math.inf
    return max(0.0, OUTAGE_ALERT_DELAY_S - now.seconds_since(failed_at))


def send_due_alert(ctx: Context, incident: Incident) -> None:
    """Send the alert that is due, if any. After a crash it is sent again with the same id."""
    now, alert_state = ctx.now(), incident.alert_state
    if not is_alert_due(ctx, incident, now):
        return
    is_unchanged = (
        alert_state
        and alert_state.fingerprint == _get_fingerprint(incident)
        and not _is_urgent(incident, alert_state)
        and get_outage_alert_delay_s(incident, now) > 0
    )
    sequence_number = alert_state.sent_count + 1 if alert_state else 1
    alert = alert_messages.build_escalation(
        ctx, incident, sequence_number, is_reminder=bool(is_unchanged)
    )
    if is_unchanged:
        outbox.enqueue_alert(ctx, alert)
        outbox.notify_locally(ctx, alert)
    else:
        action = Escalate(incident.finding.subject, alert)
        entry = guard.execute_action(ctx, action, incident.note, incident)
        if entry.result is not ActionStatus.DONE:
            return
    new_alert_state = AlertState(
        sent_at=now,
        severity=incident.finding.severity,
        fingerprint=_get_fingerprint(incident),
        pending_plan_id=incident.pending_plan.id if incident.pending_plan else "",
        has_explanation=bool(incident.explanation),
        sent_count=sequence_number,
        reminder_count=alert_state.reminder_count + 1 if alert_state and is_unchanged else 0,
        is_flapping=incident.is_flapping,
        has_affected=bool(incident.affected),
    )
    repository.update_incident(
        ctx, incident.id, lambda current: replace(current, alert_state=new_alert_state)
    )


def _is_urgent(incident: Incident, alert_state: AlertState) -> bool:
    return (
        incident.is_flapping != alert_state.is_flapping
        or bool(incident.affected) != alert_state.has_affected
        or incident.finding.severity.rank > alert_state.severity.rank
        or (
            incident.pending_plan is not None
            and incident.pending_plan.id != alert_state.pending_plan_id
        )
        or (bool(incident.explanation) and not alert_state.has_explanation)
    )


def _get_fingerprint(incident: Incident) -> str:
    return f"{incident.finding.kind} {incident.finding.fingerprint}"
