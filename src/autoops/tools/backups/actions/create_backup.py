"""The action that creates a backup, and the base class of the actions on a job."""

import msgspec

from autoops.base.action import Action, ActionResult, AttemptBudget, Rejection
from autoops.codec import to_builtins
from autoops.config.backups import BackupConfig
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.model import ActionEffect, Instant, Target
from autoops.state import backup_hooks
from autoops.tools.backups import job_state
from autoops.tools.backups.jobs import get_job, get_job_targets
from autoops.tools.backups.records import BackupOutcome, BackupRun
from autoops.tools.backups.worker import BackupTask, get_work_lock_name, run_task
lazy from autoops.host import termination
lazy from autoops.tools.backups import hooks
lazy from autoops.tools.backups.operations import preview_backup


class BackupJobAction(Action, frozen=True):
    """An action on one configured job. Its schedule limits it, so it has no budget."""

    job: str

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:
        return get_job_targets(get_job(ctx, self.job))

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        is_running = ctx.locks.is_locked(get_work_lock_name(get_job(ctx, self.job)))
        return (
            Rejection.deferred(f"backup {self.job} is already running", 10.0)
            if is_running
            else None
        )

    def get_budget(self, ctx: Context) -> AttemptBudget | None:  # noqa: ARG002
        return None


class CreateBackup(BackupJobAction, frozen=True):
    is_repair: bool = msgspec.field(default=False, name="repairing")
    """The backup responds to an incident, so any corruption that it finds is already reported."""
    accept_sources: bool = msgspec.field(default=False, name="accepting")
    """The operator accepts the current state of the sources."""
    caller_runs_hooks: bool = False
    """The caller runs the job's hooks, as separate actions."""

    name = "backup"
    effect = ActionEffect.ADDITIVE

    def get_description(self) -> str:
        return f"back up {self.job}" + (" and accept its sources" if self.accept_sources else "")

    def get_budget(self, ctx: Context) -> AttemptBudget | None:  # noqa: ARG002
        return AttemptBudget(max_attempts=3, backoff_s=60.0) if self.is_repair else None

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        lock_name = backup_hooks.get_lock_name(get_job(ctx, self.job).name)
        if not self.caller_runs_hooks and ctx.locks.is_locked(lock_name):
            return Rejection.deferred(f"backup {self.job} is already running", 10.0)
        return super().check_preconditions(ctx)

    def preview(self, ctx: Context) -> ActionResult:
        job = get_job(ctx, self.job)
        try:
            return preview_backup(ctx, job)
        except (AutoopsError, OSError) as error:
            if not job.before_command:
                raise
            return ActionResult(f"would depend on before_command, since {format_error(error)}")

    def apply(self, ctx: Context) -> ActionResult:
        job = get_job(ctx, self.job)
        if self.caller_runs_hooks or not job.hooks:
            return self._create_version(ctx, job)
        with hooks.lock_run(ctx, job) as is_acquired:
            if not is_acquired:
                return ActionResult(f"backup {job.name} is already running", failed=True)
            _run_pending_hook(ctx, job)  # of a run that was killed
            try:
                return self._create_version(ctx, job)
            finally:
                _run_pending_hook(ctx, job)

    def _create_version(self, ctx: Context, job: BackupConfig) -> ActionResult:
        started_at = ctx.now()
        task = BackupTask.REPLACE_CORRUPT if self.is_repair else BackupTask.CREATE_BACKUP
        try:
            if job.hooks and not self.caller_runs_hooks:
                hooks.run_before_command(ctx, job)
            result = run_task(
                ctx, job, BackupTask.CREATE_BACKUP_AND_ACCEPT if self.accept_sources else task
            )
        except Exception as error:  # noqa: BLE001 - every failure must reach the check
            return record_failure(ctx, job, started_at, error)
        if job.hooks:
            hooks.record_outcome(ctx, job.name, result.data)
        return result


def _run_pending_hook(ctx: Context, job: BackupConfig) -> None:
    with termination.handle_termination(defer=True):
        if hooks.is_after_command_pending(ctx, job.name):
            hooks.run_after_command(ctx, job.name)


def record_failure(
    ctx: Context, job: BackupConfig, started_at: Instant, error: Exception
) -> ActionResult:
    """Record a failed run of `job` for the check and for `after_command`, and return its result."""
    duration_s = round(ctx.now().seconds_since(started_at), 3)
    run = BackupRun(
        started_at.wall, job.name, BackupOutcome.FAILED, format_error(error), duration_s=duration_s
    )
    job_state.record_run(ctx, job, job_state.load(ctx, job), run)
    if job.hooks:
        hooks.record_outcome(ctx, job.name, to_builtins(run))
    return ActionResult(run.detail, to_builtins(run), failed=True)
