"""`backup-due`."""

import click

from autoops.cli.base import Invocation, command
from autoops.cli.run import add_unattended_options
from autoops.daemon.backup_scheduler import run_due_jobs
from autoops.model import ActionStatus
from autoops.tools.backups import job_state
from autoops.tools.backups.jobs import get_job
from autoops.tools.backups.schedule import get_next_run_time, is_job_due
lazy from autoops.cli import terminal
lazy from autoops.skills.daily_ops.backups import run_backups

_UNSUCCESSFUL_RESULTS = (ActionStatus.FAILED, ActionStatus.REFUSED, ActionStatus.DEFERRED)


@command(dry_run=True)
@click.argument("name", required=False)
@add_unattended_options
def backup_due(invocation: Invocation, name: str | None, watch_only: bool, last_good: bool) -> int:
    """The daemon and the timer of `install --cycles` call this. To back up now, use `backup`.

    With NAME, exits with 1 if that job is due and fails. Without NAME, each job runs in its own
    process, and the backups check reports a failure.
    """
    ctx = invocation.open_unattended_context(last_good=last_good, watch_only=watch_only)
    jobs = [job for job in ([get_job(ctx, name)] if name else ctx.config.backups) if job.schedule]
    entries = []
    if name or ctx.read_only:
        entries = [e for job in jobs if is_job_due(ctx, job) for e in run_backups(ctx, job.name)]
    else:
        reloader = invocation.create_config_reloader(last_good=last_good, watch_only=watch_only)
        run_due_jobs(ctx, reloader)
    next_times = {job.name: get_next_run_time(ctx, job, job_state.load(ctx, job)) for job in jobs}

    def render_result(_: object) -> None:
        for job_name, next_time in next_times.items():
            terminal.print_line(f"{job_name}: the next run is due at {next_time}")
        terminal.print_entries(entries)

    invocation.show({"actions": entries, "next_run_at": next_times}, render_result)
    return int(any(entry.result in _UNSUCCESSFUL_RESULTS for entry in entries))
