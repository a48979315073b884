"""Cleans up after an autoops process that died. Commands that can write do this first."""

from dataclasses import replace

from autoops import guard
from autoops.context import Context, open_store
from autoops.daemon.config_reloader import ConfigReloader
from autoops.home import Home
from autoops.host import descriptors
from autoops.skills.daily_ops import retention
from autoops.skills.drills.reaper import end_abandoned_drill
from autoops.state import backup_hooks
lazy from autoops.skills.daily_ops import hook_recovery


def recover_from_crash(ctx: Context, *, run_hooks: bool = True) -> bool:
    """Mark unfinished actions as uncertain, and end an abandoned drill.

    With `run_hooks`, also run the `after_command` of each interrupted backup.
    Return whether the configuration must be reloaded, because the drill's fragment was removed.
    """
    guard.mark_orphaned_entries(ctx)
    if run_hooks and backup_hooks.list_abandoned_jobs(ctx):
        hook_recovery.run_abandoned_hooks(ctx)
    return end_abandoned_drill(ctx)


def open_recovered_context(
    home: Home, reloader: ConfigReloader, *, write: bool = True, run_hooks: bool = True
) -> Context:
    """Open the context of an unattended process. With `write`, run crash recovery first."""
    descriptors.raise_limit()
    ctx = Context(home, reloader.config, open_store(home, write=write))
    if not ctx.read_only:
        recover_from_crash(ctx, run_hooks=run_hooks)
        reloader.refresh()
        reloader.save_last_good(ctx)
        retention.enforce_retention_if_overdue(ctx)
    return replace(ctx, config=reloader.config)
