"""Lets Claude investigate each escalated incident once, in a child process."""

from functools import partial

from autoops.base.background import BackgroundTaskGroup
from autoops.config.root import OperatingMode
from autoops.context import Context
from autoops.daemon.scheduler import build_unattended_flags, run_child
from autoops.model import IncidentState, Status
from autoops.units import MINUTE

_KEY = "claude:investigated"
_LOCK_NAME = "investigating"
_TOOL_TIMEOUT_S = 10 * MINUTE
_MAX_BATCH_SIZE = 3
"""Further incidents wait for the next batch, which limits the duration of a scheduled cycle."""


def start_if_pending(ctx: Context, tasks: BackgroundTaskGroup) -> None:
    """Start a background investigation if one is pending. Read nothing unless `claude.enabled`."""
    if _list_pending_ids(ctx):
        tasks.start("investigation", partial(investigate_pending, ctx))


def investigate_pending(ctx: Context) -> None:
    """Investigate one batch of pending incidents, and block until that has finished."""
    if not _list_pending_ids(ctx):
        return
    with ctx.locks.acquire(_LOCK_NAME, timeout_s=1) as is_acquired:
        for incident_id in _list_pending_ids(ctx)[:_MAX_BATCH_SIZE] if is_acquired else ():
            _investigate_incident(ctx, incident_id)


def _list_pending_ids(ctx: Context) -> list[str]:
    """Return the incidents to investigate, most severe first. Unknown ones have no evidence."""
    if not ctx.config.claude.enabled or ctx.read_only:
        return []
    escalated = [
        incident
        for incident in ctx.store.incidents.list_unresolved()
        if incident.state is IncidentState.ESCALATED
        and incident.finding.severity is not Status.UNKNOWN
        and not (incident.drill or incident.explanation)
    ]
    escalated.sort(key=lambda incident: -incident.finding.severity.rank)
    return [incident.id for incident in escalated if incident.id not in _list_investigated_ids(ctx)]


def _list_investigated_ids(ctx: Context) -> list[str]:
    return ctx.store.key_value.get(_KEY, list[str]) or []


def _investigate_incident(ctx: Context, incident_id: str) -> None:
    # Record the id first, so that a failure or a crash cannot repeat a paid call.
    unresolved_ids = {incident.id for incident in ctx.store.incidents.list_unresolved()}
    ctx.store.key_value.put(
        _KEY, [*unresolved_ids.intersection(_list_investigated_ids(ctx)), incident_id]
    )
    flags = build_unattended_flags(watch_only=ctx.config.mode is OperatingMode.WATCH)
    timeout_s = ctx.config.claude.deadline + _TOOL_TIMEOUT_S
    if error := run_child(ctx, "claude", "investigate", incident_id, *flags, timeout_s=timeout_s):
        ctx.log(f"incident {incident_id} was not investigated: {error}", Status.WARNING)
