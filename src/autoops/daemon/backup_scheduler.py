"""Runs the backup jobs that have a `schedule`, each in its own child process."""

import math
from dataclasses import replace
from functools import partial

from autoops.base.background import BackgroundTaskGroup
from autoops.config.backups import BackupConfig
from autoops.config.root import OperatingMode
from autoops.context import Context
from autoops.daemon.config_reloader import ConfigReloader
from autoops.daemon.scheduler import STARTUP_DELAY_S, build_unattended_flags, run_child
from autoops.errors import format_error
from autoops.model import Instant, Status
from autoops.state import backup_hooks
from autoops.tools.backups import job_state
from autoops.tools.backups.schedule import get_delay_s
from autoops.units import MINUTE
lazy from autoops.host import termination
lazy from autoops.skills.daily_ops import hook_recovery

_RETRY_INTERVAL_S = 5 * MINUTE
"""The delay after a child that recorded no run, because it was refused or killed."""
_TIMER_WINDOW_S = 55.0
"""Just under the interval of the system's timer."""
_MAX_TASK_COUNT = 5
"""A run waits for other jobs, prunes, backs up, tests and prunes, each within the job's timeout."""


class BackupScheduler:
    def __init__(self, tasks: BackgroundTaskGroup) -> None:
        self._tasks = tasks
        self._unrecorded_run_at: dict[str, Instant] = {}
        self.running_jobs: set[str] = set()

    def start_due_jobs(self, ctx: Context) -> float:
        """Start each job that is due and not running. Return the time until the next is due."""
        delays_s = []
        for job in ctx.config.backups:
            if job.name in self.running_jobs:
                continue
            if (delay_s := self._get_delay_s(ctx, job)) > 0:
                delays_s.append(delay_s)
                continue
            self.running_jobs.add(job.name)
            if not self._tasks.start(f"backup {job.name}", partial(self._run_job, ctx, job)):
                self.running_jobs.discard(job.name)
        return min(delays_s, default=math.inf)

    def _get_delay_s(self, ctx: Context, job: BackupConfig) -> float:
        if not job.schedule:
            return math.inf
        now, attempted_at = ctx.now(), self._unrecorded_run_at.get(job.name)
        state = job_state.register_job(ctx, job)
        ended_at = state.last_run_ended_at
        if attempted_at and ended_at and ended_at.seconds_since(attempted_at) > 0:
            attempted_at = None  # the child was deferred by a manual run, which has ended
        return max(
            get_delay_s(job.schedule, state, now),
            STARTUP_DELAY_S - now.uptime_s,
            _RETRY_INTERVAL_S - now.seconds_since(attempted_at) if attempted_at else 0,
        )

    def _run_job(self, ctx: Context, job: BackupConfig) -> None:
        try:
            previous_run = job_state.load(ctx, job).last_run
            flags = build_unattended_flags(watch_only=ctx.config.mode is OperatingMode.WATCH)
            timeout_s = _MAX_TASK_COUNT * (job.timeout + MINUTE)
            timeout_s += job.before_timeout_s + job.after_timeout_s
            error_message = run_child(ctx, "backup-due", job.name, *flags, timeout_s=timeout_s)
            if (run := job_state.load(ctx, job).last_run) and run != previous_run:
                status = Status.WARNING if error_message else Status.OK
                ctx.listener.on_event(status, f"backup {job.name}: {run.detail}")
            elif error_message:
                self._unrecorded_run_at[job.name] = ctx.now()
                ctx.log(f"scheduled backup {job.name}: {error_message}", Status.WARNING)
        finally:
            self.running_jobs.discard(job.name)


def run_due_jobs(ctx: Context, reloader: ConfigReloader) -> None:
    """Run the jobs that become due before the system's timer fires again, and wait for them.

    The timer does not fire while this runs, so other jobs are also started during a long backup.
    """

    def log_failure(task_name: str, error: Exception) -> None:
        ctx.log(f"{task_name} failed: {format_error(error)}", Status.WARNING)

    scheduler, started_at = BackupScheduler(BackgroundTaskGroup(log_failure)), ctx.now()
    try:
        with termination.handle_termination():
            while True:
                delay_s = scheduler.start_due_jobs(replace(ctx, config=reloader.config))
                is_run_imminent = ctx.now().seconds_since(started_at) + delay_s < _TIMER_WINDOW_S
                if not (scheduler.running_jobs or is_run_imminent):
                    return
                ctx.clock.sleep(min(delay_s, 1.0))
                reloader.refresh()
    finally:
        if backup_hooks.list_pending_jobs(ctx):
            hook_recovery.interrupt_own_backups(ctx)
