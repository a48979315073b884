"""Checks, applies and audits every change to the host.

The steps are: lock the targets, apply policy, recheck the preconditions, commit an audit entry
together with its charge against the budget, apply the action, and record the outcome. An entry
without an outcome is marked as uncertain, and its action is never replayed.
"""

import dataclasses
from collections.abc import Iterable
from contextlib import nullcontext

from msgspec.structs import replace

from autoops.base.action import (
    Action,
    ActionResult,
    AttemptBudget,
    Exemption,
    Rejection,
    serialize_action,
)
from autoops.config.drills import DrillScope
from autoops.config.root import OperatingMode
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.model import (
    ActionEffect,
    ActionStatus,
    AuditEntry,
    Caller,
    Incident,
    Instant,
    Status,
    Target,
    generate_id,
)
from autoops.state import drill_lease, internal_errors, pauses
from autoops.units import Duration, format_count

MAX_AUDITED_ITEM_COUNT = 50
"""The audit log stores this many items of each list in `ActionResult.data`."""
_LOCK_TIMEOUT_S = 30.0


def execute_action(
    ctx: Context, action: Action, reason: str, incident: Incident | None = None
) -> AuditEntry:
    """Apply `action` if policy and its preconditions allow it. Return its audit entry."""
    entry = _create_entry(ctx, action, reason, incident)
    timeout_s = _LOCK_TIMEOUT_S if Exemption.LOCKED_TARGET in _get_exemptions(ctx, action) else 0.0
    lock_names = (*entry.targets, entry.id)
    lock = (
        nullcontext(True) if ctx.read_only else ctx.locks.acquire(*lock_names, timeout_s=timeout_s)
    )
    with lock as is_acquired:
        if not is_acquired:
            return _reject_action(
                ctx, entry, Rejection.deferred("another action is changing the same target", 0.2)
            )
        if rejection := _check_policy(ctx, action, entry, incident):
            return _reject_action(ctx, entry, rejection)
        if ctx.read_only or _is_withheld(ctx, action, incident):
            return _preview_action(ctx, action, entry)
        return _apply_action(ctx, action, entry, incident)


def get_refusal_reason(ctx: Context, action: Action, incident: Incident) -> str:
    """Return why `action` would be refused even with approval, or "" if it would not be."""
    interactive_ctx = dataclasses.replace(ctx, caller=Caller(ctx.caller.name, interactive=True))
    rejection = _check_policy(
        interactive_ctx, action, _create_entry(ctx, action, "", incident), incident
    )
    return rejection.reason if rejection and rejection.status is ActionStatus.REFUSED else ""


def is_approved_by_drill(ctx: Context, action: Action, incident: Incident) -> bool:
    """Return whether the running drill approves `action`.

    It approves the repair that it tests, and any repair of its own targets that lacks only a proof.
    """
    lease = drill_lease.get_lease(ctx) if incident.drill else None
    if not (lease and lease.id == incident.drill and (drill := lease.service_drill)):
        return False
    targets = action.get_targets(ctx)
    if action.name in drill.approved_actions and Target.for_service(drill.name) in targets:
        return True
    return set(targets) <= set(lease.targets) and bool(action.describe_missing_proof(ctx))


def has_budget(ctx: Context, action: Action) -> bool:
    """Return whether the attempt budget would allow `action` for a new, real incident."""
    return not _check_remaining_budget(ctx, action, _create_entry(ctx, action, "", None), None)


def mark_orphaned_entries(ctx: Context) -> None:
    """Mark unfinished entries of dead processes as uncertain. A live process locks its entry id."""
    for entry in ctx.store.audit_log.list_unfinished():
        with ctx.locks.acquire(entry.id) as is_orphaned:
            if is_orphaned and ctx.store.audit_log.get(entry.id) == entry:
                detail = (
                    "autoops stopped before it recorded the outcome; the action was not replayed"
                )
                ctx.store.audit_log.update(
                    replace(entry, result=ActionStatus.UNCERTAIN, detail=detail)
                )
                ctx.log(f"{entry.description}: uncertain; {detail}", Status.WARNING)


def reset_budgets(ctx: Context, incident: Incident) -> None:
    """Reset the budgets of the actions of `incident`, whose subject has recovered."""
    entries = ctx.store.audit_log.list_for_incident(incident.id)
    for budget_key in {_get_budget_key(entry, incident) for entry in entries}:
        ctx.store.audit_log.reset_budget(budget_key)


def _create_entry(
    ctx: Context, action: Action, reason: str, incident: Incident | None
) -> AuditEntry:
    return AuditEntry(
        id=generate_id(),
        at=ctx.now(),
        caller=ctx.caller.name,
        action=action.name,
        effect=action.effect,
        targets=action.get_targets(ctx),
        description=action.get_description(),
        reason=reason,
        result=ActionStatus.STARTED,
        incident=incident.id if incident else None,
    )


def _get_exemptions(ctx: Context, action: Action) -> Exemption:
    """Return the rules that do not apply: those that `action` declares, and two implied sets."""
    exemptions = action.exemptions
    if action.effect is ActionEffect.ADDITIVE:
        exemptions |= Exemption.PAUSE | Exemption.WATCH_MODE
    if ctx.caller.interactive:
        exemptions |= Exemption.PAUSE | Exemption.WATCH_MODE | Exemption.LOCKED_TARGET
    return exemptions


def _check_policy(
    ctx: Context, action: Action, entry: AuditEntry, incident: Incident | None
) -> Rejection | None:
    if rejection := _check_audit_log(ctx, action):
        return rejection
    is_additive = action.effect is ActionEffect.ADDITIVE
    if incident and not is_additive and (rejection := _check_drill_targets(ctx, entry, incident)):
        return rejection
    if Exemption.PAUSE not in _get_exemptions(ctx, action):
        names = [target.name for target in entry.targets]
        names += [incident.finding.subject, incident.finding.check] if incident else []
        if pause_reason := pauses.get_pause_reason(ctx, *names):
            return Rejection.deferred(pause_reason)
    try:
        rejection = action.check_preconditions(ctx)
    except (AutoopsError, OSError) as error:
        return Rejection.refused(format_error(error))
    if rejection or ctx.caller.interactive:
        return rejection
    return _check_proof(ctx, action, incident) or _check_remaining_budget(
        ctx, action, entry, incident
    )


def _check_proof(ctx: Context, action: Action, incident: Incident | None) -> Rejection | None:
    """Reject an unproven repair. Within an incident, defer it: the next plan requests approval."""
    if not (reason := action.describe_missing_proof(ctx)):
        return None
    if not incident:
        return Rejection.refused(reason)
    return None if is_approved_by_drill(ctx, action, incident) else Rejection.deferred(reason)


def _check_remaining_budget(
    ctx: Context, action: Action, entry: AuditEntry, incident: Incident | None
) -> Rejection | None:
    if not (budget := action.get_budget(ctx)):
        return None
    charged_entries = ctx.store.audit_log.iter_budget_charges(
        _get_budget_key(entry, incident), budget.max_attempts
    )
    return _check_budget(budget, charged_entries, incident, entry.at)


def _check_audit_log(ctx: Context, action: Action) -> Rejection | None:
    if ctx.store.degraded_reason and Exemption.DEGRADED_STORE not in action.exemptions:
        return Rejection.refused(
            f"the audit log cannot be written to disk ({ctx.store.degraded_reason})"
        )
    return None


def _check_drill_targets(ctx: Context, entry: AuditEntry, incident: Incident) -> Rejection | None:
    """Reject a repair for a drill's incident if the drill has ended or does not own a target."""
    lease = drill_lease.get_lease(ctx)
    if not incident.drill and not (lease and lease.covers_finding(incident.finding)):
        return None
    if not lease or lease.halt_reason or incident.drill not in (None, lease.id):
        return Rejection.refused("the drill that caused this incident is over")
    for target in entry.targets:
        if not any(allowed_target.contains(target) for allowed_target in lease.targets):
            return Rejection.refused(
                f"a drill caused this incident, and {target.name} is not a drill target"
            )
    exact_actions = lease.service_drill.exact_actions if lease.service_drill else {}
    if exact_actions.get(entry.action, entry.description) != entry.description:
        return Rejection.refused("it would revert a change that the drill did not make")
    return None


def _check_budget(
    budget: AttemptBudget,
    charged_entries: Iterable[AuditEntry],
    incident: Incident | None,
    now: Instant,
) -> Rejection | None:
    incident_attempts, recent_count = [], 0
    for entry in charged_entries:
        # A repair that succeeded before a relapse counts in the window, but not for the incident.
        if (
            incident
            and entry.incident == incident.id
            and entry.at.seconds_since(incident.failed_at) >= 0
        ):
            incident_attempts.append(entry)
        recent_count += now.seconds_since(entry.at) < budget.window_s
    if len(incident_attempts) >= budget.max_attempts:
        return Rejection.refused(f"gave up after {format_count(len(incident_attempts), 'attempt')}")
    if recent_count >= budget.max_attempts:
        return Rejection.refused(
            f"gave up after {format_count(recent_count, 'attempt')} in {Duration(budget.window_s)}"
        )
    if incident_attempts:
        elapsed_s = now.seconds_since(incident_attempts[-1].at) - incident_attempts[-1].duration_s
        if (wait_s := budget.backoff_s * 2 ** (len(incident_attempts) - 1) - elapsed_s) > 0:
            return Rejection.deferred(
                f"backing off after {format_count(len(incident_attempts), 'attempt')}", wait_s
            )
    return None


def _get_budget_key(entry: AuditEntry, incident: Incident | None) -> str:
    """A drill has budgets of its own, so that it uses up none that a real failure needs."""
    drill_id = incident.drill if incident else None
    return " ".join(filter(None, (entry.action, *entry.targets, drill_id)))


def _is_withheld(ctx: Context, action: Action, incident: Incident | None) -> bool:
    """Return whether watch-only mode withholds `action`. The repair of a canary is exempt."""
    is_exempt = Exemption.WATCH_MODE in _get_exemptions(ctx, action)
    if is_exempt or ctx.config.mode is OperatingMode.REPAIR:
        return False
    lease = drill_lease.get_lease(ctx)
    is_own_incident = incident and lease and lease.id == incident.drill
    return not (lease and is_own_incident and lease.scope is DrillScope.CANARY)


def _reject_action(ctx: Context, entry: AuditEntry, rejection: Rejection) -> AuditEntry:
    entry = replace(
        entry, result=rejection.status, detail=rejection.reason, retry_in_s=rejection.retry_in_s
    )
    if entry.result is ActionStatus.REFUSED:
        _record_once(ctx, entry)
    return entry


def _preview_action(ctx: Context, action: Action, entry: AuditEntry) -> AuditEntry:
    status = ActionStatus.DRY_RUN if ctx.read_only else ActionStatus.WITHHELD
    try:
        result = action.preview(ctx)
    except (AutoopsError, OSError) as error:
        return _reject_action(ctx, entry, Rejection.refused(format_error(error)))
    entry = replace(entry, result=status, detail=result.detail, data=result.data)
    _record_once(ctx, entry)
    return entry


def _record_once(ctx: Context, entry: AuditEntry) -> None:
    """Audit an action that was not applied, unless its last entry in the incident is the same."""
    previous_entries = (
        ctx.store.audit_log.list_for_incident(entry.incident) if entry.incident else []
    )
    previous_statuses = [e.result for e in previous_entries if e.description == entry.description]
    if not ctx.read_only and previous_statuses[-1:] != [entry.result]:
        ctx.store.audit_log.add(_truncate_data(entry))
        _log_entry(ctx, entry)


def _apply_action(
    ctx: Context, action: Action, entry: AuditEntry, incident: Incident | None
) -> AuditEntry:
    is_charged = not ctx.caller.interactive and action.get_budget(ctx) is not None
    budget_key = _get_budget_key(entry, incident) if is_charged else None
    ctx.store.run_in_transaction(lambda: ctx.store.audit_log.add(entry, budget_key), durable=True)
    try:
        rejection = _check_audit_log(ctx, action)  # that write may have activated the fallback
        result = ActionResult(rejection.reason, failed=True) if rejection else action.apply(ctx)
    except Exception as error:  # noqa: BLE001 - a bug must be recorded as an outcome too
        result = ActionResult(format_error(error), failed=True)
        internal_errors.record_if_internal(ctx, entry.description, error)
    undo = None if incident and incident.drill else result.undo  # it would restore the fault
    finished_entry = replace(
        entry,
        result=ActionStatus.FAILED if result.failed else ActionStatus.DONE,
        detail=result.detail,
        data=result.data,
        undo=serialize_action(undo) if undo else None,
        duration_s=round(ctx.now().seconds_since(entry.at), 4),
    )
    ctx.store.run_in_transaction(
        lambda: ctx.store.audit_log.update(_truncate_data(finished_entry)), durable=True
    )
    _log_entry(ctx, finished_entry)
    return finished_entry


def _truncate_data(entry: AuditEntry) -> AuditEntry:
    data = {
        key: value[:MAX_AUDITED_ITEM_COUNT] if isinstance(value, list | tuple) else value
        for key, value in entry.data.items()
    }
    return replace(entry, data=data)


def _log_entry(ctx: Context, entry: AuditEntry) -> None:
    severity = (
        Status.WARNING if entry.result in (ActionStatus.FAILED, ActionStatus.REFUSED) else Status.OK
    )
    ctx.log(f"{entry.description}: {entry.result}; {entry.detail} [{entry.caller}]", severity)
