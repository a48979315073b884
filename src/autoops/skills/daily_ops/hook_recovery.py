"""Runs the `after_command` of a backup, including one that a crash or a shutdown interrupted."""

from autoops import guard
from autoops.context import Context
from autoops.host import termination
from autoops.host.polling import wait_until
from autoops.model import AuditEntry
from autoops.state import backup_hooks
from autoops.tools.backups import hooks
from autoops.tools.backups.actions.run_hooks import RunAfterCommand

_SHUTDOWN_TIMEOUT_S = 60.0
"""Less than the 90 s after which systemd kills a unit that is stopping."""


def run_after_command(ctx: Context, job_name: str, reason: str) -> AuditEntry:
    """Run the job's pending `after_command`. A termination signal takes effect afterwards."""
    with termination.handle_termination(defer=True):
        return guard.execute_action(ctx, RunAfterCommand(job_name), reason)


def run_abandoned_hooks(ctx: Context) -> None:
    for job_name in backup_hooks.list_abandoned_jobs(ctx):
        with hooks.lock_hooks(ctx, job_name) as is_acquired:
            if is_acquired:
                run_after_command(ctx, job_name, "the backup was interrupted")


def interrupt_own_backups(ctx: Context) -> None:
    """End the backups with hooks that this process started, and wait for their `after_command`."""
    lock_names = [
        backup_hooks.get_lock_name(job_name)
        for job_name in backup_hooks.list_pending_jobs(ctx)
        if hooks.interrupt_own_run(ctx, job_name)
    ]
    wait_until(lambda: not any(map(ctx.locks.is_locked, lock_names)), _SHUTDOWN_TIMEOUT_S)
    run_abandoned_hooks(ctx)
