"""The actions that run a job's hooks. The caller holds the lock of `hooks.lock_hooks`."""

from autoops.base.action import ActionResult, Exemption, Rejection
from autoops.context import Context
from autoops.model import ActionEffect, Target, TargetKind
from autoops.tools.backups import hooks
from autoops.tools.backups.actions.create_backup import BackupJobAction, record_failure
from autoops.tools.backups.jobs import get_job


class RunBeforeCommand(BackupJobAction, frozen=True):
    """A part of the backup, so the same rules apply, and its failure is a failed backup."""

    name = "before-backup"
    effect = ActionEffect.ADDITIVE

    def get_description(self) -> str:
        return f"run the before_command of {self.job}"

    def apply(self, ctx: Context) -> ActionResult:
        job, started_at = get_job(ctx, self.job), ctx.now()
        try:
            return hooks.run_before_command(ctx, job)
        except Exception as error:  # noqa: BLE001 - every failure must reach the check
            return record_failure(ctx, job, started_at, error)


class RunAfterCommand(BackupJobAction, frozen=True):
    """Reverses `before_command`, so no rule withholds it. The job may no longer be configured."""

    name = "after-backup"
    effect = ActionEffect.ADDITIVE
    exemptions = Exemption.DEGRADED_STORE | Exemption.LOCKED_TARGET

    def get_description(self) -> str:
        return f"run the after_command of {self.job}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (Target.create(TargetKind.BACKUP, self.job),)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        if ctx.read_only or hooks.is_after_command_pending(ctx, self.job):
            return None
        return Rejection.unneeded("no after_command is pending")

    def apply(self, ctx: Context) -> ActionResult:
        return hooks.run_after_command(ctx, self.job)
