"""`incidents` and `audit`."""

import textwrap

import click

from autoops.base import evidence_format
from autoops.cli import terminal
from autoops.cli.base import Invocation, command
from autoops.errors import AutoopsError
from autoops.reporting.incident_view import (
    AuditEntryView,
    IncidentView,
    build_audit_entry_view,
    build_incident_view,
)
from autoops.store import Store

_MAX_REASON_LENGTH = 50
_limit_option = click.option(
    "--limit",
    type=click.IntRange(1, 1_000_000),
    help="Show only this many of the newest. [default: 30, or all with --json]",
)


@command()
@click.argument("incident_id", metavar="[ID]", required=False)
@_limit_option
def incidents(invocation: Invocation, incident_id: str | None, limit: int | None) -> None:
    """Unresolved incidents are always shown. With ID, shows the details of that incident."""
    store = _open_store(invocation)
    if incident_id is None:
        latest_incidents = store.incidents.list_latest(_get_limit(invocation, limit))
        invocation.show(
            [build_incident_view(store, incident) for incident in latest_incidents], _show_incidents
        )
    elif incident := store.incidents.get(incident_id.lower()):
        invocation.show(build_incident_view(store, incident), _show_incident_details)
    else:
        raise AutoopsError(f'there is no incident "{incident_id}"; `autoops incidents` lists them')


@command()
@_limit_option
def audit(invocation: Invocation, limit: int | None) -> None:
    """Includes refused actions, and actions that watch-only mode withheld."""
    entries = _open_store(invocation).audit_log.list_latest(_get_limit(invocation, limit))
    invocation.show([build_audit_entry_view(entry) for entry in entries], _show_audit)


def _open_store(invocation: Invocation) -> Store:
    invocation, home_hint = invocation.resolve_readable_home()
    if home_hint:
        terminal.create_console(stderr=True).print(
            terminal.render_text(home_hint, "yellow"), soft_wrap=True
        )
    return invocation.open_context_with_fallback().store


def _get_limit(invocation: Invocation, limit: int | None) -> int:
    return limit or (1_000_000 if invocation.as_json else 30)


def _show_incidents(views: list[IncidentView]) -> None:
    if not views:
        terminal.print_line("No incidents.")
        return
    rows = [
        (
            i.id,
            terminal.format_timestamp(i.opened_at),
            terminal.render_badge(i.state),
            ("[drill] " if i.drill else "") + i.summary,
        )
        for i in views
    ]
    terminal.print_blocks(terminal.render_table(rows, "id", "opened", "state", "summary"))


def _show_incident_details(incident: IncidentView) -> None:
    terminal.print_line(
        terminal.render_badge(incident.severity),
        *(["[drill]"] if incident.drill else []),
        incident.summary,
    )
    terminal.print_line(
        terminal.render_badge(incident.state), terminal.render_text(f"({incident.note})", "dim")
    )
    if incident.pending_plan:
        terminal.print_line(
            "To approve the repair:", terminal.render_text(f"autoops approve {incident.id}", "bold")
        )
    if incident.advice and not incident.resolved_at:
        terminal.print_line("Next:", incident.advice)
    evidence = evidence_format.omit_summarized_evidence(incident.summary, incident.evidence)
    sections: dict[str, list[tuple[object, ...]]] = {
        "Likely cause, according to Claude": [
            (line,) for line in incident.explanation.splitlines()
        ],
        "Evidence": [
            (line,) for line in evidence_format.format_evidence(evidence, max_length=None)
        ],
        "Changed shortly before": [
            (terminal.format_timestamp(c.at), c.summary) for c in incident.recent_changes
        ],
        "Timeline": [
            (terminal.format_timestamp(s.at), terminal.render_badge(s.state), s.note)
            for s in incident.timeline
        ],
        "Actions": [
            (a.id, terminal.render_badge(a.result), _format_entry(a)) for a in incident.actions
        ],
    }
    for title, rows in sections.items():
        if rows:
            terminal.print_blocks(terminal.render_heading(title), terminal.render_table(rows))


def _show_audit(entries: list[AuditEntryView]) -> None:
    if not entries:
        terminal.print_line("autoops has changed nothing.")
        return
    rows = [
        (
            e.id,
            terminal.format_timestamp(e.at),
            e.caller,
            terminal.render_badge(e.result),
            terminal.render_line(_format_entry(e), _render_reason(e)),
        )
        for e in entries
    ]
    terminal.print_blocks(
        terminal.render_table(rows, "id", "when", "caller", "result", "action and reason")
    )


def _render_reason(entry: AuditEntryView) -> object:
    """Render a short reason. The incident has the full one; an operator's request needs none."""
    if entry.incident:
        reason = textwrap.shorten(entry.reason, _MAX_REASON_LENGTH, placeholder="…")
        return terminal.render_text(f"(incident {entry.incident}: {reason})", "dim")
    is_operator_request = entry.caller.startswith("cli:") and not entry.reason.startswith("undo")
    return "" if is_operator_request else terminal.render_text(f"({entry.reason})", "dim")


def _format_entry(entry: AuditEntryView) -> str:
    undo = f" [autoops undo {entry.id}]" if entry.undoable else ""
    return f"{entry.description}: {entry.detail}{undo}"
