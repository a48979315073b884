"""Applies events to stored incidents, safely from any thread or process."""

from collections.abc import Callable

from autoops import guard
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.incidents import lifecycle
from autoops.model import Incident, IncidentState, Status
from autoops.tools.alerts import outbox
lazy from autoops.incidents import alert_messages


def get_incident(ctx: Context, incident_id: str) -> Incident:
    if incident := ctx.store.incidents.get(incident_id.strip().lower()):
        return incident
    raise AutoopsError(f'there is no incident "{incident_id}"; `autoops incidents` lists them')


def get_response_lock_name(incident_id: str) -> str:
    return f"incident:{incident_id}"


def update_incident(
    ctx: Context, incident_id: str, transform: Callable[[Incident], Incident]
) -> Incident:
    """Save `transform(incident)` in one transaction. `transform` may be called more than once."""

    def save_update() -> Incident:
        previous = get_incident(ctx, incident_id)
        if (updated := transform(previous)) != previous:
            ctx.store.incidents.save(updated)
        return updated

    return ctx.store.run_in_transaction(save_update)


def record_event(
    ctx: Context,
    incident_id: str,
    event: lifecycle.IncidentEvent,
    should_skip: Callable[[Incident], bool] = lambda _: False,
) -> Incident:
    """Apply `event`. A resolution is committed with its alert, so a crash cannot lose the alert."""

    def save_transition() -> tuple[Incident, Incident]:
        previous = get_incident(ctx, incident_id)
        updated = (
            previous if should_skip(previous) else lifecycle.apply_event(previous, event, ctx.now())
        )
        if updated != previous:
            ctx.store.incidents.save(updated)
        if _has_recovered(previous, updated, event):
            outbox.enqueue_alert(ctx, alert_messages.build_resolution(ctx, updated))
            if updated.alert_state:
                guard.reset_budgets(ctx, updated)
        return previous, updated

    previous, updated = ctx.store.run_in_transaction(save_transition)
    if updated.state is not previous.state:
        is_recovering = updated.state in (IncidentState.VERIFYING, IncidentState.RESOLVED)
        state = updated.state.replace("_", " ")
        message = f"incident {updated.id} {state}: {updated.finding.subject}: {updated.note}"
        ctx.log(message, Status.OK if is_recovering else updated.finding.severity)
    if _has_recovered(previous, updated, event):
        outbox.notify_locally(ctx, alert_messages.build_resolution(ctx, updated))
    return updated


def close_incident(ctx: Context, incident_id: str, note: str) -> Incident:
    """End an incident whose subject is no longer monitored. No recovery alert is sent."""
    return record_event(ctx, incident_id, lifecycle.Closed(note))


def _has_recovered(previous: Incident, updated: Incident, event: lifecycle.IncidentEvent) -> bool:
    return (
        isinstance(event, lifecycle.CheckPassed)
        and updated.state is IncidentState.RESOLVED
        and previous.state is not IncidentState.RESOLVED
    )
