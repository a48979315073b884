"""The operator's overrides: undo, accept, pause and resume."""

import os

from autoops import guard
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.model import ActionEffect, ActionStatus, AuditEntry, generate_id
from autoops.skills.monitoring import check_runner
from autoops.state import latest_reports, pauses
from autoops.tools import registry
from autoops.units import Duration, format_count
lazy from autoops.tools.files import tamper_detection
lazy from autoops.tools.files.findings import format_accept_command


def undo(ctx: Context, reference: str) -> list[AuditEntry]:
    """Reverse the audit log entry `reference`, or all reversible actions of that incident.

    The newest action is reversed first.
    """
    reference = reference.strip().lower()
    matching_entry = ctx.store.audit_log.get(reference)
    entries = (
        [matching_entry] if matching_entry else ctx.store.audit_log.list_for_incident(reference)
    )
    if not entries:
        raise AutoopsError(f'unknown action "{reference}"; `autoops audit` lists the actions')
    if not (reversible_entries := [(entry, entry.undo) for entry in entries if entry.undo]):
        raise AutoopsError(f'"{entries[-1].description}" ({entries[-1].result}) cannot be undone')
    later_entries = ctx.store.audit_log.iter_since(
        min(entry.at.wall for entry, _ in reversible_entries)
    )
    completed_reasons = {
        entry.reason for entry in later_entries if entry.result is ActionStatus.DONE
    }
    results = [
        guard.execute_action(ctx, registry.deserialize_action(inverse_action), reason)
        for entry, inverse_action in reversed(reversible_entries)
        if (reason := f"undo of {entry.id}") not in completed_reasons
    ]
    if not results:
        raise AutoopsError(f'"{reversible_entries[-1][0].description}" was undone already')
    return results


def accept(ctx: Context, subject: str) -> AuditEntry:
    """Accept the current state of `subject` as correct. `subject` may be an incident id."""
    if incident := ctx.store.incidents.get(subject.lower()):
        subject = incident.finding.subject
    for check, spec in sorted(registry.CHECKS.items(), key=lambda item: item[1].accept_order):
        if spec.load_accept and (description := spec.load_accept()(ctx, subject)):
            entry = _record_decision(ctx, "accept", subject, description)
            if not ctx.read_only and ctx.store.incidents.list_unresolved(check):
                check_runner.run_checks(ctx, [check])
            return entry
    raise AutoopsError(
        f'cannot accept "{subject}": expected a watched path, a port, a network link,'
        ' a read-only disk, a backup, a job with a problem or "firewall"'
    )


def pause(ctx: Context, subject: str | None, duration: Duration) -> AuditEntry:
    subject = _resolve_subject(ctx, subject) if subject else pauses.ALL_SUBJECTS
    pauses.start_pause(ctx, subject, duration)
    return _record_decision(
        ctx, "pause", subject, f"no incidents, repairs or alerts for {duration}"
    )


def resume(ctx: Context, subject: str | None) -> list[AuditEntry]:
    """End the pause of `subject`, or every pause if `subject` is None."""
    requested_subject = subject and _resolve_subject(ctx, subject)
    paused_subjects = [
        pause.subject
        for pause in pauses.list_active(ctx)
        if requested_subject in (None, pause.subject)
    ]
    for name in paused_subjects:
        pauses.end_pause(ctx, name)
    return [
        _record_decision(ctx, "resume", name, _describe_resumption(ctx, name))
        for name in paused_subjects
    ]


def _describe_resumption(ctx: Context, subject: str) -> str:
    try:
        counts = tamper_detection.count_paused_changes(ctx, subject)
    except (AutoopsError, OSError) as error:
        return f"monitoring resumed; cannot list the changed files: {format_error(error)}"
    return "monitoring resumed" + "".join(
        f". {format_count(change_count, 'file')} in {root.subject} changed during the pause,"
        " and will not be restored without approval: keep the changes with"
        f" `{format_accept_command(root)}`, or revert them with `autoops approve ID`"
        " (`autoops incidents` shows the ID)"
        for root, change_count in counts.items()
        if change_count
    )


def _resolve_subject(ctx: Context, subject: str) -> str:
    """Return `subject` as the checks spell it.

    Raise if it is unknown, since pausing a misspelled subject would have no effect.
    """
    config = ctx.config
    reports = [latest.report for latest in latest_reports.read_all(ctx.store).values()]
    known_subjects = {
        *registry.CHECKS,
        *("cpu", "memory", "swap", "load", "journal", "eventlog"),
        *(entry.name for entry in config.services),
        *(entry.name for entry in config.backups),
        *(entry.name for entry in config.plugins),
        *(entry.name for entry in config.jobs),
        *(finding.subject for report in reports for finding in report.findings),
        *(pause.subject for pause in pauses.list_active(ctx)),
    }
    for name in sorted(known_subjects):
        if name.casefold().removesuffix(".service") == subject.casefold().removesuffix(".service"):
            return name
    if os.path.lexists(subject):
        return os.path.abspath(subject)
    raise AutoopsError(
        f'unknown subject "{subject}": expected an existing path or one of:'
        f" {', '.join(sorted(known_subjects))}"
    )


def _record_decision(ctx: Context, action_name: str, subject: str, detail: str) -> AuditEntry:
    """Add an audit log entry for an override, which changes only autoops's own state."""
    name = "everything" if subject == pauses.ALL_SUBJECTS else subject
    result = ActionStatus.DRY_RUN if ctx.read_only else ActionStatus.DONE
    entry = AuditEntry(
        generate_id(),
        ctx.now(),
        ctx.caller.name,
        action_name,
        ActionEffect.ADDITIVE,
        (),
        f"{action_name} {name}",
        "the operator's decision",
        result,
        detail,
    )
    ctx.store.run_in_transaction(lambda: ctx.store.audit_log.add(entry), durable=True)
    ctx.log(f"{entry.description}: {detail} [{entry.caller}]")
    return entry
