"""Builds alerts. Each states the problem, its cause, the actions taken and their result."""

import socket
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import astuple, replace

from autoops.base import evidence_format
from autoops.codec import escape_control_characters
from autoops.config.secrets import collect_secrets
from autoops.context import Context
from autoops.incidents.alert_headlines import AlertHeadline, describe_problem, describe_recovery
from autoops.model import (
    ActionStatus,
    Alert,
    AlertTopic,
    Incident,
    IncidentState,
    Status,
    generate_id,
)
from autoops.redact import redact
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.alerts.actions import Escalate
from autoops.units import Duration, format_count
lazy from autoops.tools.services.actions.restart_service import RestartService

_MAX_BODY_LENGTH = 8000
_MAX_TITLE_LENGTH = 230
"""Most services accept 250 characters, and a digest appends a count."""
_MAX_FIRST_LINE_LENGTH = 900
_MAX_SECTION_LINES = 5
_NOT_EXECUTED_STATUSES = (
    ActionStatus.REFUSED,
    ActionStatus.WITHHELD,
    ActionStatus.DEFERRED,
    ActionStatus.UNNEEDED,
)
_CAUSE_KEYS = ("last_error", "affected")
"""Evidence that comes first, since a receiver's size limit cuts the end."""


def build_escalation(
    ctx: Context, incident: Incident, sequence_number: int, *, is_reminder: bool = False
) -> Alert:
    """Return the alert for an unresolved incident."""
    finding = incident.finding
    age = Duration(ctx.now().seconds_since(incident.opened_at))
    label = f"still {finding.severity} after {age}" if is_reminder else finding.severity
    severity = Status.OK if finding.is_expected else finding.severity
    headline = describe_problem(ctx, incident, "expected" if finding.is_expected else label)
    lines = [_describe_response(incident)]
    if incident.is_flapping:
        lines.append(
            "It keeps failing and recovering. Until it is stable, short outages send no alert."
        )
    if finding.advice not in headline.format_line(_MAX_FIRST_LINE_LENGTH):
        lines.append(f"Advice: {finding.advice}")
    return _build_alert(ctx, incident, str(sequence_number), severity, headline, lines)


def build_resolution(ctx: Context, incident: Incident) -> Alert:
    finding, lines = incident.finding, [f"Recovery confirmed: {incident.note}."]
    restart_count = sum(
        entry.action == RestartService.name and entry.result not in _NOT_EXECUTED_STATUSES
        for entry in ctx.store.audit_log.list_for_incident(incident.id)
    )
    if restart_count and not incident.ended_by_repair:
        text = f"The {format_count(restart_count, 'restart')} by autoops did not help"
        if finding.kind == "unavailable" and ServiceEvidence.from_finding(finding).starting:
            lines.append(f"{text} at once: its start was slow.")
        else:
            lines.append(f"{text}: it still failed afterwards.")
    headline = describe_recovery(incident)
    suffix = (
        f"end{incident.alert_state.sent_count}"
        if incident.is_flapping and incident.alert_state
        else "end"
    )
    alert = _build_alert(ctx, incident, suffix, Status.OK, headline, lines)
    alert_state = None if finding.is_expected else incident.alert_state
    return replace(alert, resolved_severity=alert_state.severity if alert_state else None)


def build_notice(ctx: Context, severity: Status, text: str) -> Alert:
    """Return an alert that belongs to no incident. The first line of `text` is its title."""
    alert_id, text = generate_id(), _sanitize_text(ctx, text).strip()
    first_line = escape_control_characters(f"[{socket.gethostname()}] {text}".splitlines()[0])
    title = evidence_format.elide_middle(first_line, _MAX_TITLE_LENGTH)
    return Alert(alert_id, ctx.now().wall, severity, title, f"{text}\n\nAlert {alert_id}")


def build_drill_summary(
    ctx: Context, totals: str, results: Sequence[str], *, has_failure: bool
) -> Alert:
    if has_failure:
        severity, heading = Status.WARNING, f"[DRILL] FAILED: {totals}. Next: autoops scorecard"
    else:
        severity, heading = Status.OK, f"[DRILL] {totals}. Nothing is wrong."
    alert = build_notice(
        ctx, severity, "\n".join([heading, *map(escape_control_characters, results)])
    )
    return replace(alert, topic=AlertTopic.DRILL_SUMMARY)


def _describe_response(incident: Incident) -> str:
    """Return what autoops is doing about `incident`, or why it does nothing."""
    match incident.state:
        case _ if incident.finding.is_expected:
            return "A boot, an upgrade or a slow start explains it. An alert follows if it lasts."
        case IncidentState.AWAITING_APPROVAL:
            return _terminate_sentence(incident.note)
        case IncidentState.ESCALATED:
            return _terminate_sentence(f"It needs an operator: {incident.note}")
        case IncidentState.VERIFYING:
            return _terminate_sentence(
                f"autoops is waiting to confirm its recovery: {incident.note}"
            )
        case _:
            return "autoops is still trying to repair it, and will report the result."


def _build_alert(
    ctx: Context,
    incident: Incident,
    suffix: str,
    severity: Status,
    headline: AlertHeadline,
    lines: list[str],
) -> Alert:
    alert_id = f"{incident.id}-{suffix}"
    # Redaction comes first: a secret that has been shortened is no longer recognized.
    secrets = collect_secrets(ctx.config)
    headline = AlertHeadline(*(redact(part, secrets) for part in astuple(headline)))
    title_prefix = f"{'[DRILL] ' * bool(incident.drill)}[{socket.gethostname()}] "
    title = title_prefix + headline.format_line(_MAX_TITLE_LENGTH - len(title_prefix))
    if incident.drill:
        lines = ["This is a drill by autoops. Nothing is wrong.", *lines]
    details = "\n\n".join(
        ["\n".join(map(escape_control_characters, lines)), *_format_sections(ctx, incident)]
    )
    body = f"{headline.format_line(_MAX_FIRST_LINE_LENGTH)}\n{_sanitize_text(ctx, details)}"
    footer = (
        f"Since {incident.opened_at.wall}. More: autoops incidents {incident.id}\nAlert {alert_id}"
    )
    topic = AlertTopic.DRILL_INCIDENT if incident.drill else AlertTopic.HOST
    return Alert(
        alert_id, ctx.now().wall, severity, title, f"{body[:_MAX_BODY_LENGTH]}\n\n{footer}", topic
    )


def _sanitize_text(ctx: Context, text: str) -> str:
    """Redact `text` and escape surrogates, which come from non-UTF-8 names and break delivery."""
    return redact(text, collect_secrets(ctx.config)).encode(errors="backslashreplace").decode()


def _format_sections(ctx: Context, incident: Incident) -> Iterator[str]:
    sections = {"Actions": _format_actions(ctx, incident)}
    # A resolution does not repeat the details that an earlier alert gave.
    if not (incident.alert_state and incident.state is IncidentState.RESOLVED):
        sections = {
            "Likely cause, according to Claude": incident.explanation.splitlines(),
            **sections,
            "Evidence": _format_evidence(ctx, incident),
            "Changed shortly before": _format_changes(incident),
        }
    for title, lines in sections.items():
        if lines:
            yield "\n".join(
                [f"{title}:", *(f"  {escape_control_characters(line)}" for line in lines)]
            )


def _format_actions(ctx: Context, incident: Incident) -> list[str]:
    """Return one line per action. Consecutive attempts share a line, with the last result."""
    entries = [
        entry
        for entry in ctx.store.audit_log.list_for_incident(incident.id)
        if entry.result not in _NOT_EXECUTED_STATUSES and entry.action != Escalate.name
    ]
    lines = []
    for description, group in groupby(entries, lambda entry: entry.description):
        *previous_entries, last_entry = group
        repeat_suffix = f" ({len(previous_entries) + 1} times)" * bool(previous_entries)
        result = "" if last_entry.result is ActionStatus.DONE else f"{last_entry.result}; "
        lines.append(f"{description}{repeat_suffix}: {result}{last_entry.detail}")
    undo_lines = [f"To undo: autoops undo {incident.id}"] * any(e.undo for e in entries)
    return lines[-_MAX_SECTION_LINES:] + undo_lines


def _format_evidence(ctx: Context, incident: Incident) -> list[str]:
    evidence = evidence_format.omit_summarized_evidence(
        incident.finding.summary, incident.finding.evidence
    )
    if "diff" in evidence and not ctx.config.notify.diffs:
        evidence["diff"] = f"kept on the machine; see `autoops incidents {incident.id}`"
    if isinstance(last_lines := evidence.get("last_lines"), list):
        evidence["last_lines"] = last_lines[-_MAX_SECTION_LINES:]
    evidence = dict(sorted(evidence.items(), key=lambda item: item[0] not in _CAUSE_KEYS))
    secrets = collect_secrets(ctx.config)
    return evidence_format.format_evidence(
        evidence, max_item_count=_MAX_SECTION_LINES, mask=lambda line: redact(line, secrets)
    )


def _format_changes(incident: Incident) -> list[str]:
    """List recent changes. Actions by autoops are seldom the cause, so they have a lower limit."""
    own_changes = [change for change in incident.recent_changes if change.kind == "action"]
    external_changes = [change for change in incident.recent_changes if change.kind != "action"]
    selected_changes = sorted(
        [*external_changes[-_MAX_SECTION_LINES:], *own_changes[-2:]], key=lambda change: change.at
    )
    return [
        f"{change.at.to_local_datetime():%H:%M:%S} {change.summary}" for change in selected_changes
    ]


def _terminate_sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."
