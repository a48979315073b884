"""`approve`, `undo`, `accept`, `pause` and `resume`."""

import click

from autoops.admin import overrides
from autoops.agents.tool import ActionToolResult
from autoops.cli.base import DurationType, Invocation, command
from autoops.cli.tool_output import show_tool_result
from autoops.model import AuditEntry
from autoops.skills.incident_response import responder
from autoops.units import Duration


@command(dry_run=True)
@click.argument("reference", metavar="ID")
def approve(invocation: Invocation, reference: str) -> int:
    """ID is an incident ID. The plan is checked against the host again before it is applied.

    If the plan has changed, the new plan is shown. Run the command again to approve that one.
    """
    return _show_entries(invocation, responder.approve_plan(invocation.open_context(), reference))


@command(dry_run=True)
@click.argument("reference", metavar="ID")
def undo(invocation: Invocation, reference: str) -> int:
    """ID is an action ID from `autoops audit`, or an incident ID to reverse all of its actions."""
    return _show_entries(invocation, *overrides.undo(invocation.open_context(), reference))


@command(dry_run=True)
@click.argument("words", metavar="SUBJECT...", nargs=-1, required=True)
def accept(invocation: Invocation, words: tuple[str, ...]) -> int:
    """SUBJECT is a watched file or directory, a port such as 8080, "firewall", or an incident ID.

    It may also be a lost network link, a read-only disk, a backup's NAME, or NAME:destination.
    For a scheduled job's NAME, its last run and output count as normal.
    """
    ctx = invocation.open_context()
    subjects = [" ".join(words)] if words[0] == "port" else words
    return _show_entries(invocation, *(overrides.accept(ctx, subject) for subject in subjects))


@command(dry_run=True)
@click.argument("subject", required=False)
@click.option(
    "--for",
    "length",
    type=DurationType(),
    default="30m",
    show_default=True,
    help="How long the pause lasts.",
)
def pause(invocation: Invocation, subject: str | None, length: Duration) -> int:
    """SUBJECT is a service, a path or a check. Without SUBJECT, pauses everything."""
    return _show_entries(invocation, overrides.pause(invocation.open_context(), subject, length))


@command(dry_run=True)
@click.argument("subject", required=False)
def resume(invocation: Invocation, subject: str | None) -> int:
    """Without SUBJECT, ends all pauses."""
    return _show_entries(
        invocation,
        *overrides.resume(invocation.open_context(), subject),
        empty_summary="nothing was paused",
    )


def _show_entries(invocation: Invocation, *entries: AuditEntry, empty_summary: str = "") -> int:
    result = ActionToolResult.from_entries(*entries, empty_summary=empty_summary)
    invocation.show(result, show_tool_result)
    return 0 if result.is_complete else 1
