"""Deletes the versions of a backup that its retention rules no longer cover."""

from autoops.base.action import ActionResult, Rejection
from autoops.context import Context
from autoops.model import ActionEffect
from autoops.tools.backups import job_state
from autoops.tools.backups.actions.create_backup import BackupJobAction
from autoops.tools.backups.jobs import get_job
from autoops.tools.backups.retention import select_excess_versions
from autoops.tools.backups.worker import BackupTask, run_task
from autoops.units import format_count


class PruneBackups(BackupJobAction, frozen=True):
    assumes_new_version: bool = False
    """For a dry run: count the complete version that the backup would have written."""

    name = "prune-backups"
    effect = ActionEffect.DESTRUCTIVE

    def get_description(self) -> str:
        return f"prune old backups of {self.job}"

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        if not self.list_excess_version_ids(ctx):
            return Rejection.unneeded("no version is beyond the retention limits")
        return super().check_preconditions(ctx)

    def preview(self, ctx: Context) -> ActionResult:
        excess_ids = self.list_excess_version_ids(ctx)
        detail = f"would delete {format_count(len(excess_ids), 'old version')}"
        return ActionResult(f"{detail}: {', '.join(excess_ids)}", {"deleted": excess_ids})

    def apply(self, ctx: Context) -> ActionResult:
        return run_task(ctx, get_job(ctx, self.job), BackupTask.PRUNE)

    def list_excess_version_ids(self, ctx: Context) -> list[str]:
        job = get_job(ctx, self.job)
        state, now = job_state.load(ctx, job), ctx.now().wall
        if self.assumes_new_version:
            # The prune before the backup has already listed these.
            excess_versions = select_excess_versions(state, job, now)
            state.versions = [v for v in state.versions if v not in excess_versions]
            state.versions.append(job_state.RetainedVersion("new", now, complete=True))
            state.current_id = "new"
        return [version.id for version in select_excess_versions(state, job, now)]
