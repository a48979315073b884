"""The restore test: restores the latest version into a private, temporary directory."""

from autoops.base.action import ActionResult, Rejection
from autoops.context import Context
from autoops.model import ActionEffect
from autoops.tools.backups import job_state
from autoops.tools.backups.actions.create_backup import BackupJobAction
from autoops.tools.backups.jobs import get_job
from autoops.tools.backups.worker import BackupTask, run_task


class VerifyRestore(BackupJobAction, frozen=True):
    name = "trial-restore"
    effect = ActionEffect.ADDITIVE

    def get_description(self) -> str:
        return f"test the restore of {self.job}"

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        last_run = job_state.load(ctx, get_job(ctx, self.job)).last_run
        if last_run and not last_run.source_bytes:
            return Rejection.unneeded("the backup holds no data, so there is nothing to test")
        return super().check_preconditions(ctx)

    def apply(self, ctx: Context) -> ActionResult:
        return run_task(ctx, get_job(ctx, self.job), BackupTask.VERIFY_RESTORE)
