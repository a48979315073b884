"""Deletes autoops's own old history and files, even where the daily-ops cycle never runs."""

from autoops import guard
from autoops.context import Context
from autoops.model import ActionStatus, AuditEntry, Instant
from autoops.units import DAY
lazy from autoops.base import quarantine
lazy from autoops.tools.cleanup.actions.clean_own_directory import CleanOwnDirectory
lazy from autoops.tools.cleanup.partial_files import remove_partial_files

_LAST_PRUNE_KEY = "housekeeping"
MAX_PRUNE_INTERVAL_S = 2 * DAY


def record_prune_time(ctx: Context) -> None:
    ctx.store.key_value.put(_LAST_PRUNE_KEY, ctx.now())


def is_overdue(ctx: Context) -> bool:
    if not (last_pruned_at := ctx.store.key_value.get(_LAST_PRUNE_KEY, Instant)):
        record_prune_time(ctx)  # a new home has nothing to prune
    return (
        last_pruned_at is not None
        and ctx.now().seconds_since(last_pruned_at) > MAX_PRUNE_INTERVAL_S
    )


def enforce_retention_if_overdue(ctx: Context) -> None:
    if is_overdue(ctx):
        enforce_retention(ctx)


def enforce_retention(ctx: Context) -> list[AuditEntry]:
    record_prune_time(ctx)
    ctx.store.prune(ctx.now().wall)
    if not ctx.read_only:
        remove_partial_files(ctx)
        quarantine.delete_expired_batches(ctx)
    entries = [
        guard.execute_action(ctx, CleanOwnDirectory(directory), "retention of autoops's files")
        for directory in (ctx.home.logs_dir, ctx.home.reports_dir)
    ]
    return [entry for entry in entries if entry.result is not ActionStatus.UNNEEDED]
