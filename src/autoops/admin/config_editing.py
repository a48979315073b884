"""Writes the configuration file so that the files check does not report tampering."""

from autoops import guard
from autoops.base.action import Action
from autoops.context import Context
from autoops.model import ActionStatus, AuditEntry
from autoops.state import pauses
from autoops.tools.files import acceptance, roots
from autoops.tools.files.check import FilesCheck
from autoops.units import MINUTE, Duration

_WRITE_PAUSE, _GRACE_PERIOD = Duration(MINUTE), Duration(3)


def execute_config_write(ctx: Context, action: Action, reason: str) -> AuditEntry:
    """Execute `action`, which writes the configuration file, and accept only that file's change.

    This matters only if a `[[watch]]` covers the file, since any edit is accepted otherwise. The
    daemon detects a write before it can be accepted, so the files check is paused meanwhile.
    Changes to other files are reported after the pause.
    """
    config_file = ctx.home.config_file
    watched_roots = (
        root
        for root in roots.list_roots(ctx)
        if root.is_configured and root.get_baseline_path(config_file) is not None
    )
    if ctx.read_only or not any(roots.had_baseline(ctx, root) for root in watched_roots):
        return guard.execute_action(ctx, action, reason)
    if owns_pause := not pauses.get_pause_reason(ctx, FilesCheck.name):
        pauses.start_pause(ctx, FilesCheck.name, _WRITE_PAUSE, internal=True)
    try:
        entry = guard.execute_action(ctx, action, reason)
        if entry.result is ActionStatus.DONE:
            acceptance.accept_changes(ctx, str(config_file))
        return entry
    finally:
        if owns_pause:
            pauses.start_pause(ctx, FilesCheck.name, _GRACE_PERIOD, internal=True)
