"""Responds to an incident: applies the best plan that the guard allows, or escalates."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from autoops import guard
from autoops.base.playbook import NoAction, Plan
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.incidents import alert_policy, lifecycle, repository
from autoops.model import (
    ActionStatus,
    AuditEntry,
    FrozenStruct,
    Incident,
    IncidentState,
    PlanSummary,
)
from autoops.state import pauses
from autoops.tools import registry
from autoops.units import MINUTE
lazy from autoops.skills.incident_response.recent_changes import find_recent_changes

REEVALUATION_INTERVAL_S = 10 * MINUTE
"""How often the playbook runs again for an escalated incident."""
MAX_DEFERRAL_S = 15 * MINUTE
"""How long a repair may be deferred before the incident escalates."""
_SLOW_RETRY_INTERVAL_S = MINUTE
"""The minimum delay before a deferred repair of an escalated incident is retried."""

_RETRIED_STATES = (IncidentState.OPEN, IncidentState.ESCALATED)


class IncidentResponse(FrozenStruct, frozen=True):
    entries: tuple[AuditEntry, ...] = ()
    retry_in_s: float | None = None
    """The delay before the next attempt, if the incident is still open by then."""


def list_plans(ctx: Context, incident: Incident) -> list[PlanSummary]:
    """Return the plans for `incident`, best first. An id is stable while its plan is unchanged."""
    return [
        _summarize_plan(incident, plan)
        for plan in _get_plans_safely(ctx, incident)
        if isinstance(plan, Plan)
    ]


def is_response_due(ctx: Context, incident: Incident) -> bool:
    """Return whether `respond_to_incident` has work now, apart from the periodic reevaluation."""
    return (
        incident.state is IncidentState.OPEN
        or _is_approval_expired(ctx, incident)
        or alert_policy.is_alert_due(ctx, incident, ctx.now())
    )


def respond_to_incident(ctx: Context, incident_id: str) -> IncidentResponse:
    """Make one automatic attempt to repair the incident, and send any alert that is due."""
    with _lock_incident(ctx, incident_id, timeout_s=0) as incident:
        if not incident or pauses.get_pause_reason(
            ctx, incident.finding.subject, incident.finding.check
        ):
            return IncidentResponse(retry_in_s=1.0)
        response = IncidentResponse()
        if _is_approval_expired(ctx, incident) and incident.pending_plan:
            reason = f"the plan to {incident.pending_plan.description} was not approved in time"
            repository.record_event(ctx, incident.id, lifecycle.Escalated(reason))
        elif incident.state in _RETRIED_STATES or _is_approval_obsolete(ctx, incident):
            try:
                response = _try_plans(ctx, incident)
            except Exception as error:  # noqa: BLE001 - a broken action must still end in an alert
                reason = f"no repair could be tried ({format_error(error)})"
                repository.record_event(ctx, incident.id, lifecycle.Escalated(reason))
                response = IncidentResponse(retry_in_s=_SLOW_RETRY_INTERVAL_S)
        finish_response(ctx, incident.id)
        return response


def execute_plan(ctx: Context, incident_id: str, plan_id: str) -> AuditEntry:
    """Apply the plan `plan_id`. A plan that needs approval requires an interactive caller."""
    with _lock_incident(ctx, incident_id, timeout_s=30) as incident:
        if not incident:
            raise AutoopsError(f"another repair for incident {incident_id} is still in progress")
        if incident.state in (IncidentState.VERIFYING, IncidentState.RESOLVED):
            raise AutoopsError(f"incident {incident_id} no longer needs a repair")
        plans = (plan for plan in _get_plans_safely(ctx, incident) if isinstance(plan, Plan))
        plan = next((plan for plan in plans if _summarize_plan(incident, plan).id == plan_id), None)
        if plan is None:
            raise AutoopsError(f'"{plan_id}" is not a current plan for incident {incident.id}')
        if _needs_approval(ctx, incident, plan) and not ctx.caller.interactive:
            raise AutoopsError(f"the operator must approve this plan: {plan.approval_reason}")
        entry = _attempt_repair(ctx, incident, plan)
        finish_response(ctx, incident.id)
        return entry


def approve_plan(ctx: Context, reference: str) -> AuditEntry:
    """Apply the plan that awaits approval. `reference` is the id of the incident or of the plan."""
    incident = repository.get_incident(ctx, reference.partition("-")[0])
    plan = incident.pending_plan
    if incident.state is not IncidentState.AWAITING_APPROVAL or not plan:
        state = incident.state.replace("_", " ")
        raise AutoopsError(
            f"incident {incident.id} is not awaiting approval; it is {state}: {incident.note}"
        )
    if _is_approval_expired(ctx, incident):
        raise AutoopsError(
            f"the plan to {plan.description} expired after {ctx.config.approve_within}"
        )
    # An upgrade can change a plan's description, and so its id. The approval is for the old text.
    current_plans = [summary for summary in list_plans(ctx, incident) if summary.approval_reason]
    if current_plans and all(summary.id != plan.id for summary in current_plans):
        if not ctx.read_only:
            repository.record_event(ctx, incident.id, lifecycle.ApprovalRequested(current_plans[0]))
        raise AutoopsError(
            f"the plan has changed, and is now to {current_plans[0].description};"
            f" to apply it, run `autoops approve {incident.id}` again"
        )
    return execute_plan(ctx, incident.id, reference.lower() if "-" in reference else plan.id)


def escalate_incident(ctx: Context, incident_id: str, reason: str) -> Incident:
    """Escalate an open incident without trying further plans."""
    with _lock_incident(ctx, incident_id, timeout_s=30) as incident:
        if incident and incident.state is IncidentState.OPEN:
            repository.record_event(ctx, incident.id, lifecycle.Escalated(reason))
        return finish_response(ctx, incident_id)


@contextmanager
def _lock_incident(
    ctx: Context, incident_id: str, *, timeout_s: float
) -> Iterator[Incident | None]:
    """Take the response lock and yield the current incident, or None after `timeout_s`."""
    incident = repository.get_incident(ctx, incident_id)
    if ctx.read_only:
        yield incident
        return
    with ctx.locks.acquire(
        repository.get_response_lock_name(incident.id), timeout_s=timeout_s
    ) as is_acquired:
        yield repository.get_incident(ctx, incident.id) if is_acquired else None


def _get_plans_safely(ctx: Context, incident: Incident) -> list[Plan | NoAction]:
    try:
        return registry.get_plans(ctx, incident.finding)
    except Exception as error:  # noqa: BLE001 - a broken playbook must still end in an alert
        return [NoAction(f"no repair could be planned ({format_error(error)})")]


def _try_plans(ctx: Context, incident: Incident) -> IncidentResponse:
    entries: list[AuditEntry] = []
    reasons, retry_in_s = [], None
    for plan in _get_plans_safely(ctx, incident):
        if isinstance(plan, NoAction):
            reasons.append(plan.reason)
            continue
        if _needs_approval(ctx, incident, plan):
            if refusal_reason := guard.get_refusal_reason(ctx, plan.action, incident):
                reasons.append(f"{plan.action.get_description()}: {refusal_reason}")
                continue
            repository.record_event(
                ctx, incident.id, lifecycle.ApprovalRequested(_summarize_plan(incident, plan))
            )
            return IncidentResponse(tuple(entries))
        entries.append(entry := _attempt_repair(ctx, incident, plan))
        if entry.result is ActionStatus.WITHHELD:
            reasons.append(f"watch-only mode; autoops would {entry.description}")
            break
        is_deferred = entry.result in (ActionStatus.DEFERRED, ActionStatus.UNNEEDED)
        if is_deferred and incident.state is IncidentState.ESCALATED:
            return IncidentResponse(tuple(entries), max(entry.retry_in_s, _SLOW_RETRY_INTERVAL_S))
        waited_s = ctx.now().seconds_since(incident.state_changed_at)
        is_deferral_exceeded = is_deferred and waited_s > (plan.max_deferral_s or MAX_DEFERRAL_S)
        if entry.result is not ActionStatus.REFUSED and not is_deferral_exceeded:
            return IncidentResponse(tuple(entries), entry.retry_in_s)
        reasons.append(f"{entry.description}: {entry.detail}")
        if is_deferral_exceeded and plan.max_deferral_s:
            retry_in_s = _SLOW_RETRY_INTERVAL_S
            break
    reason = "; ".join(reasons) or "there is no safe automatic repair for this"
    repository.record_event(ctx, incident.id, lifecycle.Escalated(reason))
    return IncidentResponse(tuple(entries), retry_in_s)


def _attempt_repair(ctx: Context, incident: Incident, plan: Plan) -> AuditEntry:
    entry = guard.execute_action(ctx, plan.action, incident.finding.summary, incident)
    if entry.result is ActionStatus.DONE:
        note = f"{entry.description}: {entry.detail}"
        repository.record_event(
            ctx, incident.id, lifecycle.RepairApplied(note, plan.stable_duration_s)
        )
    return entry


def finish_response(ctx: Context, incident_id: str) -> Incident:
    """Do the work that must not delay a repair: find recent changes, and send a due alert."""
    incident = repository.get_incident(ctx, incident_id)
    if ctx.read_only:
        return incident
    if not incident.alert_state and (changes := find_recent_changes(ctx, incident)):
        incident = repository.update_incident(
            ctx, incident.id, lambda i: replace(i, recent_changes=changes)
        )
    alert_policy.send_due_alert(ctx, incident)
    return incident


def _needs_approval(ctx: Context, incident: Incident, plan: Plan) -> bool:
    return bool(plan.approval_reason) and not guard.is_approved_by_drill(ctx, plan.action, incident)


def _is_approval_obsolete(ctx: Context, incident: Incident) -> bool:
    """Return whether the plan that awaits approval has become automatic, as through a proof."""
    if incident.state is not IncidentState.AWAITING_APPROVAL or not incident.pending_plan:
        return False
    automatic_ids = {plan.id for plan in list_plans(ctx, incident) if not plan.approval_reason}
    return incident.pending_plan.id in automatic_ids


def _is_approval_expired(ctx: Context, incident: Incident) -> bool:
    return (
        incident.state is IncidentState.AWAITING_APPROVAL
        and ctx.now().seconds_since(incident.state_changed_at) > ctx.config.approve_within
    )


def _summarize_plan(incident: Incident, plan: Plan) -> PlanSummary:
    action, description = plan.action, plan.action.get_description()
    digest = zlib.crc32(f"{action.name} {description}".encode(errors="replace")) & 0xFFFF
    return PlanSummary(
        f"{incident.id}-{digest:04x}", description, action.effect, plan.approval_reason
    )
